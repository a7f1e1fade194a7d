"""File names made from users' text."""

import re
import unicodedata
from collections.abc import Iterable

from detectron2_ext.data.layout import is_image, stem

LONGEST = 200  # bytes in one part of a path, which leaves room for a number and a suffix


def plain_name(name: str) -> str:
    """Percent-encode what a file name cannot hold, so that no class name makes a folder or clashes."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", name)


def output_stems(names: Iterable[str], flat: bool = False) -> list[str]:
    """For each image name, a relative path without a suffix that stays inside its folder.

    They are distinct even where case is ignored. `flat` ones suit a list with one name a line: they have
    no folders, no spaces, and no leading # that would make the line a comment.
    """
    stems, taken = [], set()
    for name in names:
        parts = [part for part in stem(name).split("/") if part.strip(". ")] or ["image"]
        if flat:
            parts = [re.sub(r"\s|^#", "_", "_".join(parts))]
        wanted = "/".join(map(_safe, parts))
        candidate, count = wanted, 1
        while (key := unicodedata.normalize("NFC", candidate).casefold()) in taken:
            count += 1
            candidate = f"{wanted}_{count}"
        taken.add(key)
        stems.append(candidate)
    return stems


def _safe(part: str) -> str:
    """Not hidden, not too long, valid in XML and on Windows, and not itself like an image's name."""
    part = re.sub(r'[\x00-\x1f\ud800-\udfff\ufffe\uffff\\:*?"<>|]|^[.\s]', "_", part)
    part = part.encode()[:LONGEST].decode(errors="ignore")
    return "_".join(part.rsplit(".", 1)) if is_image(part) else part
