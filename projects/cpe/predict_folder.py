"""The output folder of `cpe predict`, and which files in it are ours to replace.

Pictures carry a mark. The other files cannot, so `.cpe-predict/manifest.json` holds their SHA-256:
{"version": 1, "files": {name: digest}, "pictures": [relative paths]}. A folder without a manifest
is recognised by its detections, which must be of the marked pictures beside them.
"""

import csv
import io
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from detectron2_ext.data.file_names import output_stems
from detectron2_ext.data.parsing import file_digest
from detectron2_ext.evaluation.evaluate import ABOUT, DETECTIONS, SCORES
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import atomic_write, write_text

PICTURES, EXPLAINED, SKIPPED = "pictures", "explained", "skipped.csv"
SPARE, CLASSES = "detections.spare.json", "detections.classes.json"
FILES = (SKIPPED, SPARE, CLASSES, DETECTIONS)  # detections.json comes last: it says that the call finished
VERSION = 1
MARK = b"Drawn by cpe predict"  # a JPEG comment
ROW = re.compile(
    rb'\{"image_id":.+,"file_name":(".+"),"category_id":-?\d+,"category_name":".+",'
    rb'"bbox":\[.+\],"score":[^,]+\},?\n'
)


class PredictFolder:
    """Use it under `claim`: `clear` it, save pictures, write the results into `staging`, then `publish`.

    In that order it never holds files of two calls, wherever one is killed.
    """

    def __init__(self, path: Path):
        self.path = path
        self.staging = path / ".cpe-predict" / "staging"
        self._manifest_file = self.staging.with_name("manifest.json")
        self._pictures: Sequence[str] = ()

    @contextmanager
    def claim(self, pictures: Sequence[str]) -> Iterator[None]:
        """Lock the folder for a call that may draw these `pictures`, unless it would harm another's file."""
        self._refuse_others(pictures)
        self.staging.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.staging.with_name("lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"another cpe predict is writing to {self.path}. Wait for it, or choose another --output"
            ) from None
        with lock:
            yield

    def clear(self, pictures: Sequence[str]) -> None:
        """Delete the last call's files, and note the `pictures` that are about to be drawn."""
        self._refuse_others(pictures)  # finding proposals may have taken hours
        manifest = self._manifest()
        for name in FILES:
            (self.path / name).unlink(missing_ok=True)
        drawn = manifest["pictures"] if manifest else self._marked_pictures()
        for path in filter(is_marked, (self.path / name for name in drawn)):
            path.unlink()
        for folder in sorted(
            {self.path / f for name in drawn for f in Path(name).parents[:-1]}, reverse=True
        ):
            for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):  # left by a killed atomic_write
                partial.unlink()
            with suppress(OSError):  # it holds other files
                folder.rmdir()
        shutil.rmtree(self.staging, ignore_errors=True)
        self._pictures = pictures
        self._write_manifest({})

    def save_picture(self, picture: Image.Image, name: str) -> None:
        with atomic_write(self.path / name, durable=False) as file:
            picture.save(file, "JPEG", quality=92, subsampling=0, comment=MARK)

    def publish(self, skipped: Mapping[str, str]) -> None:
        """Move the staged results into the folder, with a table of the `skipped` files and their reasons."""
        if skipped:
            (self.staging / SKIPPED).write_bytes(_table(skipped))
        self._refuse_others(())
        names = [name for name in FILES if (self.staging / name).exists()]
        self._write_manifest({name: file_digest(self.staging / name) for name in names})
        for name in names:
            (self.staging / name).replace(self.path / name)
        self.staging.rmdir()

    def _manifest(self) -> dict[str, Any] | None:
        try:
            manifest = json.loads(self._manifest_file.read_bytes())
        except (OSError, ValueError):
            return None
        if manifest["version"] > VERSION:
            raise InputError(f"{self.path} was written by a newer cpe-wsod. Choose another --output")
        manifest["pictures"] = [name for name in manifest["pictures"] if _is_inside(name)]
        return manifest

    def _write_manifest(self, files: Mapping[str, str]) -> None:
        manifest = {"version": VERSION, "files": files, "pictures": list(self._pictures)}
        write_text(self._manifest_file, json.dumps(manifest))

    def _refuse_others(self, pictures: Sequence[str]) -> None:
        present = [name for name in FILES if os.path.lexists(self.path / name)]
        ours = self._our_files() if present else ()
        others = [name for name in present if name not in ours]
        others += [p for p in pictures if os.path.lexists(self.path / p) and not is_marked(self.path / p)]
        folders = {Path(), *(parent for name in pictures for parent in Path(name).parents)}
        others += [str(f) for f in folders if os.path.lexists(self.path / f) and not (self.path / f).is_dir()]
        if others:
            raise InputError(
                f"{join_truncated(self.path / name for name in others)} would be overwritten, and "
                "cpe predict cannot tell that it wrote them. Move them away, or choose another --output"
            )

    def _our_files(self) -> list[str]:
        if manifest := self._manifest():
            digests = manifest["files"].items()
            return [n for n, digest in digests if (f := self.path / n).is_file() and file_digest(f) == digest]
        if (self.path / ABOUT).exists() or (self.path / SCORES).exists():  # an evaluation's folder
            return []
        pictures = {name.casefold() for name in self._marked_pictures()}
        ours = [name for name in (DETECTIONS, SPARE) if _describes(self.path / name, pictures)]
        return [*ours, CLASSES] if DETECTIONS in ours else []

    def _marked_pictures(self) -> list[str]:
        paths = (path for folder in (PICTURES, EXPLAINED) for path in (self.path / folder).rglob("*.jpg"))
        return [path.relative_to(self.path).as_posix() for path in paths if is_marked(path)]


def is_marked(path: str | Path) -> bool:
    """Whether it is a picture that `cpe predict` drew."""
    with suppress(OSError), open(path, "rb") as file:
        return MARK in file.read(100)
    return False


def _is_inside(name: str) -> bool:
    parts = Path(name).parts
    return len(parts) > 1 and parts[0] in (PICTURES, EXPLAINED) and ".." not in parts


def _describes(path: Path, pictures: set[str]) -> bool:
    """Whether each line of the file is a detection in our layout, of an image among the `pictures`."""
    if not (pictures and path.is_file()):
        return False
    names = set()
    with open(path, "rb") as file:
        if file.readline(2) != b"[\n":
            return False
        for line in file:
            if row := ROW.fullmatch(line):
                names.add(row[1])
            elif line != b"]\n":
                return False
    return all(f"{PICTURES}/{output_stems([json.loads(n)])[0]}.jpg".casefold() in pictures for n in names)


def _table(skipped: Mapping[str, str]) -> bytes:
    """A name such as =1.jpg is written ./=1.jpg: the same file, which no spreadsheet takes for a formula."""
    text = io.StringIO()
    rows = [(re.sub(r"^(?=[=+\-@\s])", "./", name), reason) for name, reason in skipped.items()]
    csv.writer(text).writerows([("file", "reason"), *rows])
    return text.getvalue().encode("utf-8-sig", "backslashreplace")
