"""The images whose tags the tag check disagrees with, as a table and as pictures that outlive the images."""

import csv
import hashlib
import io
import json
import os
from collections.abc import Sequence
from pathlib import Path

from detectron2_ext import runs
from detectron2_ext.data.images import read_image
from detectron2_ext.data.parsing import naming
from detectron2_ext.evaluation.tag_check import SuspectTags
from detectron2_ext.utils.drawing import resized
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import atomic_write, write_text

from ..tables import FORMULA_START, file_cell
from .galleries import SIDE, as_jpeg
from .runs import read_versioned

FORMAT = 1
PICTURES = 24


def table(suspects: Sequence[SuspectTags]) -> bytes:
    """The CSV file, written as those of `cpe predict` are."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["image", "tag", "problem", "suggested tag", "score"])
    for suspect in suspects:
        tag, suggested = (FORMULA_START.sub("'", name or "") for name in (suspect.wrong, suspect.missing))
        problem = "wrong" if suspect.wrong else "missing"
        writer.writerow([file_cell(suspect.name), tag, problem, suggested, f"{suspect.score:.2f}"])
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")


def saved_pictures(folder: Path) -> list[str | None] | None:
    """Those of an earlier report, or None. A file of that name that is not ours is refused."""
    saved = read_versioned(folder / runs.SUSPECT_PICTURES, runs.SUSPECTS_FORMAT_KEY, FORMAT)
    with naming(folder / runs.SUSPECT_PICTURES):
        return list(saved["pictures"]) if saved else None


def write_suspects(folder: Path, suspects: Sequence[SuspectTags]) -> list[str | None]:
    """Write the table unless one is there, and return the first suspects' pictures. None is a lost image."""
    content, saved = table(suspects), saved_pictures(folder)
    pictures = [_picture(suspect) for suspect in suspects[:PICTURES]] if saved is None else saved
    needs_table = not os.path.lexists(folder / runs.SUSPECT_TABLE)
    if saved is None or needs_table:
        head = {runs.SUSPECTS_FORMAT_KEY: FORMAT, "table": hashlib.sha256(content).hexdigest()}
        write_text(folder / runs.SUSPECT_PICTURES, json.dumps(head | {"pictures": pictures}))
    if needs_table:
        with atomic_write(folder / runs.SUSPECT_TABLE) as file:
            file.write(content)
    return pictures


def _picture(suspect: SuspectTags) -> str | None:
    try:
        return as_jpeg(resized(read_image(os.path.expanduser(suspect.path)), SIDE)[0])
    except InputError:
        return None
