"""Copies of the photos, or links to them, in a folder for each class."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.file_names import output_stems, plain_name
from detectron2_ext.data.parsing import file_digest
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import atomic_write

BY_CLASS, NO_CLASS = "by_class", "nothing found"
# Windows has no folder named like a device, and drops a final dot or space.
NOT_ON_WINDOWS = re.compile(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))|(?<=[. ])$")


class Placed(NamedTuple):
    """A photo in a class folder."""

    original: str  # an absolute path
    digest: str  # Record.digest for a copy, and "" for a link

    def write(self, path: Path) -> None:
        if self.digest:
            with open(self.original, "rb") as source, atomic_write(path, durable=False) as target:
                shutil.copyfileobj(source, target)
            status = os.stat(self.original)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(self.original)

    def is_removable(self, path: Path) -> bool:
        """Whether `path` is as `write` left it. A copy whose original has gone may be the only one left."""
        if path.is_symlink():
            return not self.digest and os.path.realpath(path) == os.path.realpath(self.original)
        both = (path, Path(self.original))
        intact = self.digest and all(p.is_file() and file_digest(p).startswith(self.digest) for p in both)
        return bool(intact) and not path.samefile(self.original)


class ClassFolders:
    """Collects where each photo belongs. `link` chooses links in place of copies."""

    def __init__(self, classes: Sequence[str], link: bool):
        names = [plain_name(name) for name in (*classes, NO_CLASS)]
        self.folders = output_stems(NOT_ON_WINDOWS.sub("_", name) for name in names)
        self.link = link
        self.placed: dict[str, Placed] = {}  # by path within the output

    def add(self, record: Record, stem: str, labels: Sequence[int]) -> None:
        photo = Placed(record.path, "" if self.link else record.digest)
        for label in sorted(set(labels)) or [-1]:
            self.placed[f"{BY_CLASS}/{self.folders[label]}/{stem}{Path(record.path).suffix}"] = photo


def check_links(folder: Path) -> None:
    """Links cannot be made on FAT and exFAT disks, nor on Windows outside Developer Mode."""
    probe = folder / "link"
    probe.unlink(missing_ok=True)
    try:
        probe.symlink_to("lock")
    except OSError:
        raise InputError(f"links cannot be made in {folder.parent}. Use --class-folders copy") from None
    probe.unlink()
