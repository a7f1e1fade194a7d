"""Paths cut down to their last part, so that a page that is passed on says nothing of its maker's folders."""

import re
from collections.abc import Container
from typing import Any

# How a path starts, on any system: /, \\, C:\, ~/, ~name/, ./, ../ or file://
ROOT = r"(?:file:/|[A-Za-z]:|~[\w.-]*|\.\.?)?[/\\]+"
# In a sentence, a folder's name may hold spaces. It stops at a file's suffix and at the next path.
FOLDER = r"(?:(?!\.\w{2,4}[,;)]? |[.;] )[^/\\:\n])*(?<![\s~(])(?<! ['\"])[/\\]+"
IN_TEXT = re.compile(rf"(?<![\w/\\.…<*)\]-])(?<!\w:){ROOT}(?=\S)(?:{FOLDER})*([^\s/\\,;:'\")]*)")


def short_paths(text: str, keep: Container[str] = ()) -> str:
    """A message with each path in it cut. Class names in `keep`, such as /m/01g317, only look like paths."""

    def cut(path: re.Match[str]) -> str:
        return path[0] if path[0].rstrip(".") in keep else f"…/{path[1]}"

    return "::".join(IN_TEXT.sub(cut, piece) for piece in text.split("::"))


def short_value(value: Any, keep: Container[str] = ()) -> Any:
    """A setting or a file's name, cut likewise. What starts as a path is a path to its end, or to `::`."""
    if isinstance(value, list):
        return [short_value(item, keep) for item in value]
    if isinstance(value, dict):
        return {short_value(key, keep): short_value(item, keep) for key, item in value.items()}
    if not isinstance(value, str) or value in keep:
        return value
    return "::".join(
        "…/" + re.split(r"[/\\]", piece.rstrip("/\\"))[-1]
        if re.match(ROOT, piece)
        else short_paths(piece, keep)
        for piece in value.split("::")
    )
