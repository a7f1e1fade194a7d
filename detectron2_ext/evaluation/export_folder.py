"""The folder that an export is written to, which shows either all of the export or none of it.

Files are written under OUTPUT/.cpe-export/unfinished, each named in a journal first. When all are there,
that folder is renamed to `finished`, and its entries move up. After a failure or a kill, the journal tells
which files are ours to remove.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

from filelock import FileLock, Timeout

from detectron2_ext.utils.errors import InputError, join_truncated

WORK = ".cpe-export"
# A file manager leaves these in a folder that the user only looked at.
FILE_MANAGER_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


class ExportFolder:
    """Hands out paths for new files, by their names relative to the output. Threads may share it.

    Args:
        output: the folder in which the finished export appears.
    """

    def __init__(self, output: Path):
        self.output, work = output, output / WORK
        self._unfinished, self._finished = work / "unfinished", work / "finished"
        self._journal, self._journal_lock = work / "journal", Lock()

    def new_file(self, name: str) -> Path:
        with self._journal_lock, open(self._journal, "a", encoding="ascii") as journal:
            journal.write("\n" + json.dumps(name))  # on a line of its own, even after one that was cut short
        path = self._unfinished / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_text(self, name: str, text: str) -> None:
        self.new_file(name).write_bytes(text.encode())

    def allows_links(self) -> bool:
        """False on FAT and exFAT disks, and on Windows outside Developer Mode."""
        probe = self.new_file("link")
        try:
            probe.symlink_to(self._journal.absolute())
        except OSError:
            return False
        probe.unlink()
        return True

    def check_space(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.output).free):
            raise InputError(
                f"the export needs about {size / 1e6:,.0f} MB, and the disk of {self.output} has "
                f"{free / 1e6:,.0f} MB free. Make room, choose another --output, or link to the images "
                "with --link"
            )

    def prepare(self) -> None:
        """Deal with what a killed export left, and refuse a folder that holds anything else."""
        if self._finished.is_dir():
            self._move_up()
            raise InputError(
                f"{self.output} held an export that was stopped at its last step, and is now complete. "
                "For a new export, choose another folder"
            )
        self.discard()
        _refuse_other_files(self.output)
        if self._unfinished.exists():
            others = join_truncated(path for path in self._unfinished.rglob("*") if not path.is_dir())
            raise InputError(f"cpe export did not write {others}. Move them away, or choose another folder")

    def publish(self) -> None:
        self._unfinished.rename(self._finished)
        self._move_up()

    def _move_up(self) -> None:
        entries = sorted(self._finished.iterdir(), key=Path.is_file)  # images before the files that list them
        if clashes := [entry.name for entry in entries if os.path.lexists(self.output / entry.name)]:
            raise InputError(
                f"{self.output} now holds {join_truncated(clashes)}, which the finished export would "
                "replace. Move them away, and run the command again"
            )
        for entry in entries:
            entry.rename(self.output / entry.name)
        self._finished.rmdir()

    def discard(self) -> None:
        """Remove the unfinished files that the journal names, and the folders that this leaves empty."""
        if not self._journal.exists():
            return
        journal = set(self._journal.read_text("ascii").splitlines())
        for parent, _, files in self._unfinished.walk(top_down=False):
            for path in (parent / name for name in files):
                if json.dumps(path.relative_to(self._unfinished).as_posix()) in journal:
                    path.unlink()
            with suppress(OSError):
                parent.rmdir()
        if not self._unfinished.exists():
            self._journal.unlink()


@contextmanager
def export_folder(output: Path) -> Iterator[ExportFolder]:
    """Claim a new or empty folder. What is written in the block appears there only if the block succeeds."""
    work, is_new = output / WORK, not output.exists()
    if not is_new and not work.is_dir():
        _refuse_other_files(output)
    work.mkdir(parents=True, exist_ok=True)
    folder, lock = ExportFolder(output), FileLock(work / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another cpe export is writing to {output}") from None
    try:
        folder.prepare()
        yield folder
        folder.publish()
    finally:
        try:
            folder.discard()
        finally:
            lock.release()
        with suppress(OSError):  # rmdir leaves a folder that holds anything
            (work / "lock").unlink(missing_ok=True)
            work.rmdir()
            if is_new:
                output.rmdir()


def _refuse_other_files(output: Path) -> None:
    if not output.is_dir():
        raise InputError(f"{output} is a file, not an empty folder. Choose another")
    if others := sorted(set(os.listdir(output)) - {WORK, *FILE_MANAGER_FILES}):
        raise InputError(
            f"{output} is not an empty folder ({join_truncated(others)}), and may hold corrected boxes. "
            "Choose another"
        )
