"""Finding the images that a file of labels names."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from detectron2_ext.data.layout import files_under, is_image, stem
from detectron2_ext.data.our_output import is_export
from detectron2_ext.data.parsing import folded
from detectron2_ext.data.spec import Spec, ambiguous
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import shared_length

IMAGE_FOLDERS = ("images", "JPEGImages", "data")
SAMPLE = 20  # names by which a folder is tried
# instances_minival2014.json goes with val2014, and train_labels.csv with train. tags_latest.csv has no split.
SPLIT_IN_NAME = re.compile(
    r"(?:(?<![a-z])|(?<=mini)|(?<=train))(train|test|val(?:id(?:ation)?)?)(?:-dev)?(\d{4})?(?![a-z])"
)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before an uploaded file's name
ROOT = re.compile(r"/|[A-Za-z]:/")


class Located(NamedTuple):
    """Where the images of a file of labels are.

    Attributes:
        folder: The image folder. When none holds the images it is the likeliest one: scoring needs no
            images, and `inspect_images` names those that are missing.
        names: Each image's name below `folder`, as the disk spells it, or as given if it is missing.
        notes: For Dataset.notes.
    """

    folder: Path
    names: list[str]
    notes: list[str]

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))


def clean_name(text: str) -> str:
    """A path with forward slashes, from a path of any system or a URL."""
    text = text.strip().replace("\\", "/")
    if "://" in text or "/?d=" in text:
        with suppress(ValueError):
            url = urlsplit(text)
            text = parse_qs(url.query).get("d", [unquote(url.path)])[0]  # d= is Label Studio's local file
            text = text if text.startswith("/") else f"/{text}"
    return posixpath.normpath(text)


def sample_of[T](items: Sequence[T], size: int = SAMPLE) -> Sequence[T]:
    return items[:: len(items) // size + 1]


class ImageFinder:
    """Looks for the images that `file` names, in the spec's image folder or else near the file.

    Letter case, the storage of accents and the suffix may differ from the disk's. Names are tried, in order:
    as they are; without leading folders that all of them have, as when they come from another computer;
    and at any depth below the folder.
    """

    def __init__(self, file: Path, spec: Spec):
        self.file, self.spec = file, spec
        self._root = spec.image_folder or file.parent
        self._listings: dict[str, tuple[set[str], dict[str, list[str]]]] = {}

    def count(self, names: Sequence[str]) -> int:
        """How many of a few cleaned names the best folder holds. 0 if several could be meant."""
        folder = self._folder_of(names)
        return self._count(folder, names) if folder else 0

    def locate(self, texts: Iterable[str]) -> Located:
        given = [clean_name(text) for text in texts]
        names = list(dict.fromkeys(given))
        folder, on_disk = self._resolve(names)
        given = [on_disk.get(name, name) for name in given]
        given = [_relative(name, folder) if os.path.isabs(name) else name for name in given]
        notes = [f"The images are in {folder}." if on_disk else f"None of the images is in {folder}."]
        if moved := [
            (old, new) for old, new in on_disk.items() if stem(new) != stem(old) and not _is_here(old)
        ]:
            notes.append("Names are matched to the disk's, such as {} to {}.".format(*moved[0]))
        return Located(folder, given, notes)

    def _resolve(self, names: list[str]) -> tuple[Path, dict[str, str]]:
        """The image folder, and the name on disk for each name that has one."""
        sample = sample_of(names)
        shared = names[0].split("/")[: shared_length(name.split("/")[:-1] for name in names)] if names else []
        for dropped in range(len(shared) + 1):
            start = sum(len(part) + 1 for part in shared[:dropped])
            if folder := self._folder_of([name[start:] for name in sample]):
                matches = {name: self._find(str(folder), name[start:]) for name in names}
                return folder, self._single(matches)
        if matches := self._search(names):
            return self._root, self._single(matches)
        if self.file.parent.name == "annotations" and not self.spec.folder:
            return self.file.parent.parent / self._named_folders[0], {}
        return self._root, {}

    def _folder_of(self, names: Sequence[str]) -> Path | None:
        usual = max(self._usual_folders, key=lambda folder: self._count(folder, names))
        if (count := self._count(usual, names)) == len(names):
            return usual
        others = [folder for folder in self._other_folders if self._count(folder, names) > count]
        if len(others) > 1:  # train_v2.csv goes with train-jpg
            others = [folder for folder in others if folder.name.startswith(self._named_folders[0])]
        return others[0] if len(others) == 1 else usual if count else None

    @cached_property
    def _named_folders(self) -> list[str]:
        split = SPLIT_IN_NAME.search(self.file.stem)
        return ["".join(split.groups("")), self.file.stem] if split else [self.file.stem]

    @cached_property
    def _usual_folders(self) -> list[Path]:
        if self.spec.folder:
            return [self._root]
        named = [
            form.format(name) for name in self._named_folders for form in ("{}", "images/{}", "{}/images")
        ]
        bases = (self.file.parent, self.file.parent.parent)
        folders = (base / name for base in bases for name in (*named, "", *IMAGE_FOLDERS))
        return list(filter(os.path.isdir, folders))

    @cached_property
    def _other_folders(self) -> list[Path]:
        names = () if self.spec.folder else sorted(self._listing(str(self._root))[0])
        folders = (self._root / name for name in names if not name.startswith(".") and not is_image(name))
        return [f for f in filter(os.path.isdir, folders) if not is_export(self._listing(str(f))[0])]

    def _count(self, folder: Path, names: Sequence[str]) -> int:
        return sum(bool(self._find(str(folder), name)) for name in names)

    def _listing(self, folder: str) -> tuple[set[str], dict[str, list[str]]]:
        """A folder's entries, and the same by folded name. Images are also listed without their suffix."""
        if folder not in self._listings:
            names, by_key = [], defaultdict(list)
            with suppress(OSError, ValueError):
                names = sorted(os.listdir(folder))
            for name in names:
                for key in _keys(name):
                    by_key[key].append(name)
            self._listings[folder] = set(names), by_key
        return self._listings[folder]

    def _find(self, folder: str, name: str) -> list[str]:
        """The files that a name can mean. An exact spelling wins."""
        path = f"{root[0]}" if (root := ROOT.match(name)) else ""
        *parents, last = name[len(path) :].split("/")
        base = "" if root else f"{folder}/"
        for part in parents:
            entries, by_key = self._listing(base + path)
            path += f"{part if part in entries else by_key.get(folded(part), [part])[0]}/"
        entries, by_key = self._listing(base + path)
        if last in entries and (is_image(last) or os.path.isfile(base + path + last)):
            return [path + last]
        images = list(filter(is_image, by_key.get(folded(last), ())))
        return [path + image for image in [image for image in images if stem(image) == last] or images]

    def _search(self, names: list[str]) -> dict[str, list[str]]:
        """The files at any depth that each name can mean. {} unless most names have one."""
        by_key = defaultdict(list)
        for file in filter(is_image, files_under(self._root)):
            for key in _keys(posixpath.basename(file)):
                by_key[key].append(file)
        uses = Counter(folded(posixpath.basename(name)) for name in names)
        matches, namesakes = {}, {}
        for name in names:
            key = folded(posixpath.basename(name))
            files = by_key.get(key) or (
                by_key.get(UPLOAD_PREFIX.sub("", key), []) if "/upload/" in name else []
            )
            namesakes[name] = files
            shared = {file: _shared_folders(name, file) for file in files}
            # Cameras reuse file names, so a name that is listed twice must also agree in its folder.
            needed = max([int(uses[key] > 1), *shared.values()])
            matches[name] = [file for file in files if shared[file] == needed]
        if not any(matches.values()):  # the listed folders say nothing, and `_single` refuses to choose
            return {name: files for name, files in namesakes.items() if len(files) > 1}
        claims = Counter(file for files in matches.values() if len(files) == 1 for file in files)
        matches = {name: files for name, files in matches.items() if files and claims[files[0]] < 2}
        return matches if 2 * len(matches) >= len(names) else {}

    def _single(self, matches: dict[str, list[str]]) -> dict[str, str]:
        for name, files in matches.items():
            if len(files) > 1:
                cause = f"{name!r} could be any of {join_truncated(files)}"
                folders = dict.fromkeys(self._root / posixpath.dirname(file) for file in files)
                if len(folders) == 1:
                    raise InputError(f"{self.file}: {cause}. Write the file's whole name")
                cause += ". Put each image's folder in its name or in a column (::folder=COLUMN)"
                raise ambiguous(
                    self.file,
                    f"{cause}, or name the one folder that holds them all (::FOLDER)",
                    {self.spec.with_folder(folder): "" for folder in folders},
                )
        return {name: files[0] for name, files in matches.items() if files}


def _keys(name: str) -> set[str]:
    key = folded(name)
    return {key, stem(key)}


def _shared_folders(name: str, file: str) -> int:
    """In how many of their last folders two paths agree."""
    return shared_length(folded(path).split("/")[-2::-1] for path in (name, file))


def _is_here(name: str) -> bool:
    return os.path.isabs(name) and os.path.exists(name)


def _relative(path: str, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return path
