"""The DATASET string: PATH[::FOLDER][::OPTION=VALUE]..."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from detectron2_ext.utils.errors import InputError

# By name: a placeholder for the value, and the line in `cpe check --help`.
OPTIONS = {
    "image": ("COLUMN", "the column that names the image"),
    "folder": ("COLUMN,...", "the columns that name the image's folder, or none"),
    "tags": ("COLUMN,...", "the columns of tags, or of a tick or count for each class"),
    "present": ("COLUMN", "a column whose 0 says that the row's class is absent, or none"),
    "separator": ("TEXT", "what separates the tags in a cell: any text, space, or none"),
    "levels": ("TEXT", "what separates the levels of a tag such as Animals|cat, or none"),
    "sheet": ("NAME", "the sheet of a workbook"),
    "encoding": ("NAME", "the encoding of a text table, such as cp1250"),
    "split": ("NAME,...", "the splits of a YOLO or CVAT dataset"),
    "labels": ("SOURCE", "a folder's labels: folders, subfolders, xml, yolo, keywords or none"),
    "no-tag": ("NAME,...", "more names that mean no tag"),
    "keep": ("NAME,...", "names such as empty that are classes after all"),
}
DELIMITER = re.compile("::(?!:)")  # the last two of three colons, so that a value may end in one


class Ambiguous(InputError):
    """The labels cannot be read until the user decides something. The message says what to give."""


class NoLabels(InputError):
    """A file that holds something other than labels. In a folder, such a file is passed over."""


@dataclass
class Spec:
    """A DATASET, taken apart.

    Attributes:
        path: The file, folder or name, as the user wrote it.
        folder: The image folder, as the user wrote it, or "".
        options: The values of OPTIONS that were given.
        consulted: The options that a reader asked for. Any other had no effect, which is an error.
    """

    path: str
    folder: str = ""
    options: dict[str, str] = field(default_factory=dict)
    consulted: set[str] = field(default_factory=set, compare=False)

    @staticmethod
    def parse(text: str) -> "Spec":
        pieces = DELIMITER.split(text)
        # A path may itself hold two colons.
        exists = (n for n in range(len(pieces), 1, -1) if os.path.exists(absolute("::".join(pieces[:n]))))
        length = next(exists, 1)
        spec = Spec("::".join(pieces[:length]))
        for piece in filter(None, pieces[length:]):
            name, equals, value = piece.partition("=")
            if equals and name in OPTIONS:
                if not value or name in spec.options:
                    raise InputError(f"{text}: give {name}= once, with a value: {name}={OPTIONS[name][0]}")
                spec.options[name] = value
            elif equals and re.fullmatch(r"[\w-]+", name) and not os.path.isdir(piece):
                raise InputError(f"{text}: {name}= is not an option. The options are {', '.join(OPTIONS)}")
            elif spec.folder:
                raise InputError(f"{text}: {spec.folder} and {piece} cannot both be the image folder")
            else:
                spec.folder = piece
        return spec

    def __str__(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        return "::".join(filter(None, (self.path, self.folder, *options)))

    @property
    def image_folder(self) -> Path | None:
        return absolute(self.folder) if self.folder else None

    def get(self, option: str) -> str:
        """An option's value, or ""."""
        self.consulted.add(option)
        return self.options.get(option, "")

    def get_list(self, option: str) -> list[str]:
        return [name.strip() for name in self.get(option).split(",") if name.strip()]

    def with_option(self, option: str, value: str) -> str:
        """This DATASET with one option set, quoted for the shell."""
        return quoted(str(Spec(self.path, self.folder, self.options | {option: value})))

    def with_folder(self, folder: str | Path) -> str:
        return quoted(str(Spec(self.path, str(folder), self.options)))

    def below(self, name: str) -> str:
        """The DATASET for a file or folder inside this one, quoted for the shell."""
        options = {option: value for option, value in self.options.items() if option != "labels"}
        return quoted(str(Spec(os.path.join(self.path, name), "", options)))

    def refuse_unused(self) -> None:
        if unused := [f"{name}=" for name in self.options if name not in self.consulted]:
            raise InputError(f"{self}: {' and '.join(unused)} would have no effect on this kind of dataset")


def ambiguous(where: object, cause: str, choices: dict[str, str]) -> Ambiguous:
    """The refusal for a `cause`. `choices` holds the DATASET for each reading, and what that reading is."""
    shown = list(choices.items())[:12]
    width = min(60, max(len(spec) for spec, _ in shown))
    lines = "".join(f"\n  {spec:{width}}  {reading}".rstrip() for spec, reading in shown)
    return Ambiguous(f"{where}: {cause}. Give one of these as the dataset:{lines}")


def absolute(path: str) -> Path:
    """Links are kept: a folder's name, such as VOC2012, tells its metric."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def quoted(text: str) -> str:
    if os.name == "nt":  # cmd.exe has no single quotes
        return text if re.fullmatch(r"[\w:./\\-]+", text) else f'"{text}"'
    quoted = shlex.quote(text.removeprefix("~/"))
    return f"~/{quoted}" if text.startswith("~/") else quoted
