"""The output folder of `cpe predict`, and which files in it are ours to replace.

Pictures and videos carry a mark. The other files cannot, so `.cpe-predict/manifest.json` lists them:
{"version": 2, "files": {name: SHA-256}, "pictures": [relative paths], "placed": {relative path: Placed}}.
"pictures" also names videos and placed files. Version 1 has no "placed". A folder without a manifest
is recognised by its detections, which must be of the marked pictures beside them.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from detectron2_ext.data.file_names import output_stems
from detectron2_ext.data.our_output import MARK, is_marked
from detectron2_ext.data.parsing import file_digest
from detectron2_ext.data.video import is_marked_video
from detectron2_ext.evaluation.evaluate import ABOUT, DETECTIONS, SCORES
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import atomic_write, write_text
from detectron2_ext.utils.progress import track

from .class_folders import BY_CLASS, Placed
from .tables import BOXES, COUNTS, SKIPPED

PICTURES, EXPLAINED, VIDEOS = "pictures", "explained", "videos"
SPARE, CLASSES = "detections.spare.json", "detections.classes.json"
# detections.json comes last: it says that the call finished.
FILES = (SKIPPED, COUNTS, BOXES, SPARE, CLASSES, DETECTIONS)
VERSION = 2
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
        self._placed: Mapping[str, Placed] = {}

    @contextmanager
    def claim(self, pictures: Sequence[str]) -> Iterator[None]:
        """Lock the folder for a call that may draw these `pictures`, unless it would harm another's file."""
        if self.path.is_file():
            raise InputError(f"{self.path} would be overwritten: it is a file, and --output needs a folder")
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

    def clear(self, pictures: Sequence[str], keep: Collection[str], inputs: Iterable[str]) -> None:
        """Delete the last call's files, and note the `pictures` that are about to be drawn.

        Args:
            keep: those of the pictures that are already as they would be drawn.
            inputs: the paths of this call's images, which stay even if the last call placed them.
        """
        self._refuse_others(pictures)  # finding proposals may have taken hours
        manifest = self._manifest()
        for name in FILES:
            (self.path / name).unlink(missing_ok=True)
        drawn = manifest["pictures"] if manifest else self._marked_pictures()
        placed = manifest.get("placed", {}) if manifest else {}
        in_use = set(map(_entry, inputs)) if placed else ()
        for name in drawn:
            path = self.path / name
            if name in placed:
                if _entry(path) not in in_use and Placed(*placed[name]).is_removable(path):
                    path.unlink()
            elif name not in keep and is_drawing(path):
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

    def save_picture(self, picture: Image.Image, name: str, stamp: str = "") -> None:
        """`stamp` stands for all that the picture was made from, in 20 characters."""
        with atomic_write(self.path / name, durable=False) as file:
            picture.save(file, "JPEG", quality=92, subsampling=0, comment=MARK + stamp.encode())

    def has_picture(self, name: str, stamp: str) -> bool:
        with suppress(OSError), open(self.path / name, "rb") as file:
            return MARK + stamp.encode() in file.read(100)
        return False

    def place(self, photos: Mapping[str, Placed]) -> None:
        """Fill the class folders. The manifest comes first, so that a kill leaves no file unlisted."""
        self._refuse([name for name in photos if os.path.lexists(self.path / name)] + self._blocked(photos))
        self._placed = photos
        self._write_manifest({})
        for name, photo in track(photos.items(), "Filling class folders", len(photos)):
            photo.write(self.path / name)

    def publish(self) -> None:
        """Move the staged results into the folder."""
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
        listed = [*self._pictures, *self._placed]
        manifest = {"version": VERSION, "files": files, "pictures": listed, "placed": self._placed}
        write_text(self._manifest_file, json.dumps(manifest))

    def _refuse_others(self, pictures: Sequence[str]) -> None:
        present = [name for name in FILES if os.path.lexists(self.path / name)]
        ours = self._our_files() if present else ()
        others = [name for name in present if name not in ours]
        others += [p for p in pictures if os.path.lexists(self.path / p) and not is_drawing(self.path / p)]
        self._refuse(others + self._blocked(pictures))

    def _blocked(self, names: Iterable[str]) -> list[str]:
        """The files that lie where these need a folder."""
        folders = {Path(), *(parent for name in names for parent in Path(name).parents)}
        return [str(f) for f in folders if os.path.lexists(self.path / f) and not (self.path / f).is_dir()]

    def _refuse(self, others: Sequence[str]) -> None:
        if others:
            raise InputError(
                f"{join_truncated(self.path / name for name in others)} would be overwritten, but "
                "they are not as cpe predict wrote them, or may be your only copies. "
                "Move them away, or choose another --output"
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


def is_drawing(path: str | Path) -> bool:
    """Whether it is a picture or a video that `cpe predict` drew."""
    return is_marked_video(path) if Path(path).suffix == ".mp4" else is_marked(path)


def _entry(path: str | Path) -> Path:
    """One name for a folder's entry, however the folder is reached. The entry itself may be a link."""
    return Path(path).parent.resolve() / Path(path).name


def _is_inside(name: str) -> bool:
    parts = Path(name).parts
    return len(parts) > 1 and parts[0] in (PICTURES, EXPLAINED, VIDEOS, BY_CLASS) and ".." not in parts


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
