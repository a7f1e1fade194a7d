"""From a dataset's name or path to a Dataset."""

import os
from pathlib import Path

from detectron2_ext.data.coco import read_coco
from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.entries import Entry, Listing, assemble
from detectron2_ext.data.folders import read_folder
from detectron2_ext.data.layout import is_image, stem
from detectron2_ext.data.registered import read_registered
from detectron2_ext.data.table import read_table
from detectron2_ext.data.voc import is_voc_root, read_split, split_ids
from detectron2_ext.utils.errors import InputError

BUILT_IN = {
    **{
        f"voc_{year}_{split}": f"VOC{year}/ImageSets/Main/{split}.txt"
        for year in (2007, 2012)
        for split in ("train", "val", "trainval", "test")
    },
    **{
        f"coco_{year}_{split}": f"coco/annotations/instances_{split}{year}.json"
        for year, splits in {2014: "train val minival valminusminival", 2017: "train val"}.items()
        for split in splits.split()
    },
}
KINDS = "a VOC split file (.txt), a COCO .json, a .csv of tags, a folder or an image"


def load_dataset(spec: str, boxes: bool = True) -> Dataset:
    """Read a built-in name, a path, FILE::IMAGE_FOLDER or a registered name. No image is opened.

    With `boxes=False` no coordinate is parsed, so none can change or stop training.
    """
    place = _locate(spec)
    if place is not None:
        return assemble(spec, str(place[0]), _read(*place, boxes))
    listing = read_registered(spec, boxes)
    if listing is None:
        raise InputError(
            f"{spec}: no such file, folder or registered dataset. Give {KINDS}, "
            f"or one of {', '.join(BUILT_IN)}"
        )
    return assemble(spec, spec, listing)


def load_with_usable_boxes(spec: str) -> tuple[Dataset, InputError | None]:
    """The dataset with its true boxes or, if only they are at fault, without them and with the error."""
    try:
        return load_dataset(spec), None
    except InputError as error:
        return load_dataset(spec, boxes=False), error


def find_dataset(spec: str) -> str:
    """The same dataset, spelled so that the working directory and the environment do not matter."""
    place = _locate(spec)
    return spec if place is None else "::".join(str(part) for part in place if part)


def _read(path: Path, folder: Path | None, boxes: bool) -> Listing:
    if path.is_dir():
        return read_folder(path, boxes)
    if is_image(path.name):
        return Listing([Entry(stem(path.name), path.name, str(path), None)])
    match path.suffix.lower():
        case ".json":
            return read_coco(path, folder, boxes)
        case ".csv" | ".tsv":
            return read_table(path, folder)
        case ".txt":
            if root := folder or _root_above(path):
                return read_split(path, root, boxes)
            raise InputError(
                f"{path}: read as a VOC split file, but no folder above it has JPEGImages or Annotations. "
                f"Name that folder: {path}::FOLDER. A table of tags must end in .csv or .tsv"
            )
    raise InputError(f"{path}: not a kind of dataset. Give {KINDS}")


def _locate(spec: str) -> tuple[Path, Path | None] | None:
    """The dataset's file or folder, and its image folder where the file's place does not tell it."""
    datasets = _absolute(os.environ.get("DETECTRON2_DATASETS") or "datasets")
    if spec in BUILT_IN:
        if not (path := datasets / BUILT_IN[spec]).is_file():
            raise InputError(f"{spec}: {path} is missing. Set DETECTRON2_DATASETS to the datasets' folder")
        return path, None

    file, _, given = (spec, "", "") if os.path.exists(spec) else spec.partition("::")
    path = _absolute(file)
    if not file or not os.path.exists(path):
        if "/" in spec or path.suffix.lower() in (".txt", ".json", ".csv", ".tsv") or is_image(spec):
            raise InputError(f"{file}: no such file or folder")
        return None
    if given:
        if not os.path.isdir(folder := _absolute(given)):
            raise InputError(f"{given}: no such folder")
        return path, folder
    if path.suffix.lower() == ".txt" and path.is_file() and not _root_above(path):
        first = split_ids(path)[:1]
        for root in (datasets / "VOC2007", datasets / "VOC2012"):
            if first and os.path.isfile(root / "JPEGImages" / f"{stem(first[0])}.jpg"):
                return path, root
    return path, None


def _root_above(split: Path) -> Path | None:
    """The VOC folder in which a split file lies, or to which it is a link."""
    return next(filter(is_voc_root, (*split.parents[:3], *split.resolve().parents[:3])), None)


def _absolute(path: str) -> Path:
    """Links are kept: a folder's name, such as VOC2012, tells its metric."""
    return Path(os.path.abspath(os.path.expanduser(path)))
