"""From the text that people write to tags: lists, hierarchies, and names that mean "no tag"."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from detectron2_ext.data.parsing import as_count, folded, id_key
from detectron2_ext.data.spec import Spec

type TagPath = tuple[str, ...]  # a tag below its ancestors: ("Animals", "cat"), or just ("cat",)

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})  # as `plain` spells them
NO_TAG = MISSING_VALUES | {
    *("empty", "blank", "none", "nothing", "background", "negative", "unlabeled", "unlabelled", "untagged"),
    *("false trigger", "misfire", "leer", "vide", "vacío", "vacio", "vazio", "vuoto", "leeg"),
    *(f"no{gap}{noun}{s}" for noun in ("finding", "animal", "object", "tag", "label", "defect", "detection")
      for gap in ("", " ") for s in ("", "s")),
}  # fmt: skip
# The keys under which an object in a list holds its class, as Label Studio and Hugging Face write them.
CLASS_KEY = re.compile(r"choices|taxonomy|\w*labels?|tags?|class(es)?|categor(y|ies)|(class_|category_)?name")


def plain(name: str) -> str:
    """One spelling for `No_Finding`, `no-finding` and `(no finding)`. A dash alone becomes ""."""
    return " ".join(re.sub(r"[_()\-\u2013\u2014]", " ", folded(name)).split())


def names_without_tag(names: Iterable[str], spec: Spec, objects: Collection[str] = ()) -> set[str]:
    """Those of the names that mean "no tag". `objects` have boxes drawn for them, so they are things."""
    added, kept = (
        {plain(name) for name in (*spec.get_list(option), spec.get(option)) if name}
        for option in ("no-tag", "keep")
    )
    return {
        name
        for name in names
        if (key := plain(name)) not in kept and (key in added or (key in NO_TAG and name not in objects))
    }


def parse_literal(cell: str) -> list[TagPath] | None:
    """The tags in a cell that holds a list or an object in JSON, Python or R. None for any other cell."""
    text = cell[1:] if cell.startswith('c("') else cell
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return None
    with suppress(ValueError, RecursionError):
        return _paths(json.loads(text))
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        value = ast.literal_eval(re.sub(r"(?<=\w')\s+(?='\w)", ",", text))  # NumPy prints no commas
        if text[0] != "(" or isinstance(value, tuple) or text != cell:
            return _paths(value)
    return None


def _paths(value: Any) -> list[TagPath]:
    if isinstance(value, dict):
        if "taxonomy" in value:
            return [tuple(map(str, path)) for path in value["taxonomy"]]
        if keys := [key for key in value if CLASS_KEY.fullmatch(str(key))]:
            return _paths(value[max(keys, key=lambda key: "name" in key)])
        counts = {str(name): as_count(str(count)) for name, count in value.items()}  # {"cat": 1, "dog": 0}
        if None in counts.values():
            raise TypeError(f"no class is named in {value}")
        return [(name,) for name, count in counts.items() if count]
    if isinstance(value, list | tuple | set):
        return [path for item in value for path in _paths(item)]
    return [] if value is None else [(id_key(value),)]


def leaves(paths: Iterable[TagPath]) -> list[str]:
    """The last level of each of an image's tags. A tag that is another's ancestor is left out."""
    paths = list(paths)
    ancestors = {name for path in paths for name in path[:-1]}
    return list(dict.fromkeys(path[-1] for path in paths if path and (path[1:] or path[0] not in ancestors)))


def species_branch(images: Sequence[list[TagPath]]) -> tuple[Sequence[list[TagPath]], list[str]]:
    """Each image's tags, and a note. `Species|fox` beside `Sex|female` or `Count|2` gives only fox."""
    roots = {path[0] for paths in images for path in paths if len(path) > 1}
    chosen = {root for root in roots if plain(root) in ("species", "class", "classes")}
    if not chosen or chosen == roots:
        return images, []
    note = (
        f"Only the tags below {min(chosen)!r} are read, not those below {', '.join(sorted(roots - chosen))}."
    )
    return [[path for path in paths if path and path[0] in chosen] for paths in images], [note]


def is_hierarchy(items: Iterable[str], mark: str) -> bool:
    """Whether each item has levels, as `Animals|cat` has, and no top level is also a lowest one."""
    paths = [[level.strip() for level in item.split(mark)] for item in items]
    if not paths or any(len(path) < 2 or not all(path) for path in paths):
        return False
    return {path[0] for path in paths}.isdisjoint(path[-1] for path in paths)


def space_separated(names: Collection[str]) -> list[str]:
    """The names that look like lists with spaces, if most of those with a space do.

    Such a name shares two words or more with other names, and is another name with one word more or less:
    "cat dog" beside "cat" and "dog", but not "red fox" beside "red deer" and "grey fox".
    """
    words = {name: frozenset(name.split()) for name in names}
    sets, uses = set(words.values()), Counter(word for each in words.values() for word in each)
    shorter = {each - {word} for each in sets for word in each}
    phrases = {name: each for name, each in words.items() if len(each) > 1}
    lists = [
        name
        for name, each in phrases.items()
        if sum(uses[word] > 1 for word in each) >= max(2, len(each) - 1)
        and (each in shorter or any(each - {word} in sets for word in each))
        and (len(phrases) > 2 or all({word} in sets for word in each))  # not just "red fox" and "red fox cub"
    ]
    numbers = [name for name in phrases if name.replace(" ", "").isdecimal()]  # "16 0"
    lists = sorted({*lists, *numbers})
    return lists if 2 * len(lists) > len(phrases) else []
