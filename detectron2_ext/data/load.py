"""From a DATASET string to a Dataset."""

import os
from contextlib import suppress
from pathlib import Path

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.entries import Entry, Listing, assemble
from detectron2_ext.data.folders import read_folder
from detectron2_ext.data.formats.registered import read_registered
from detectron2_ext.data.formats.voc import is_voc_root, read_split, split_ids
from detectron2_ext.data.label_files import SUFFIXES, read_label_file
from detectron2_ext.data.layout import is_image, stem
from detectron2_ext.data.spec import NoLabels, Spec, absolute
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
KINDS = (
    "a table of tags (.csv, .xlsx, .jsonl), a COCO or Label Studio .json, a CVAT .xml, a YOLO .yaml, "
    "a VOC split file (.txt), a folder or an image"
)


def load_dataset(spec: str, boxes: bool = True) -> Dataset:
    """Read a path, a built-in name or a registered name, with any ::FOLDER and ::OPTION=VALUE after it.

    With `boxes=False` no coordinate is parsed, so none can change or stop training.
    Images are decoded only for YOLO's boxes, which are fractions of their size.
    """
    parsed = Spec.parse(spec)
    if path := _locate(parsed):
        source, listing = str(path), _read(path, parsed, boxes)
    elif registered := read_registered(parsed.path, boxes):
        source, listing = parsed.path, registered
    else:
        raise InputError(
            f"{parsed.path}: no such file, folder or registered dataset. Give {KINDS}, "
            f"or one of {', '.join(BUILT_IN)}"
        )
    dataset = assemble(spec, source, listing, parsed)
    if not dataset.why_unlabelled:
        parsed.refuse_unused()
    return dataset


def load_with_usable_boxes(spec: str) -> tuple[Dataset, InputError | None]:
    """The dataset with its boxes or, if only they are at fault, without them and with the error."""
    try:
        return load_dataset(spec), None
    except InputError as error:
        return load_dataset(spec, boxes=False), error


def find_dataset(spec: str) -> str:
    """The same dataset, spelled so that the working directory and the environment do not matter."""
    parsed = Spec.parse(spec)
    path = _locate(parsed)
    return str(Spec(str(path), str(parsed.image_folder or ""), parsed.options)) if path else spec


def _read(path: Path, spec: Spec, boxes: bool) -> Listing:
    if path.is_dir():
        return read_folder(path, spec, boxes)
    if is_image(path.name):
        return Listing([Entry(stem(path.name), path.name, str(path), None)])
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: not a kind of dataset. Give {KINDS}")
    if path.suffix.lower() != ".txt":
        return read_label_file(path, spec, boxes)
    with suppress(NoLabels):  # Excel saves tables as .txt too, and a split file has no header
        return read_label_file(path, spec, boxes)
    if root := spec.image_folder or _root_above(path):
        return read_split(path, root, boxes)
    raise InputError(
        f"{path}: read as a VOC split file, but no folder above it has JPEGImages or Annotations. "
        f"Name that folder: {path}::FOLDER. A table of tags needs a header row, such as: image,tags"
    )


def _locate(spec: Spec) -> Path | None:
    """The dataset's file or folder, or None for a name.

    A split file that lies outside its built-in VOC folder gets that folder as `spec.folder`.
    """
    datasets = absolute(os.environ.get("DETECTRON2_DATASETS") or "datasets")
    if spec.path in BUILT_IN:
        if not (path := datasets / BUILT_IN[spec.path]).is_file():
            raise InputError(
                f"{spec.path}: {path} is missing. Set DETECTRON2_DATASETS to the datasets' folder"
            )
    elif not spec.path or not os.path.exists(path := absolute(spec.path)):
        if os.path.dirname(spec.path) or spec.path.lower().endswith(SUFFIXES) or is_image(spec.path):
            raise InputError(f"{spec.path}: no such file or folder")
        return None
    if spec.image_folder and not os.path.isdir(spec.image_folder):
        raise InputError(f"{spec.folder}: no such folder")
    if not spec.folder and path.suffix.lower() == ".txt" and path.is_file() and not _root_above(path):
        first = split_ids(path)[:1]
        for root in (datasets / "VOC2007", datasets / "VOC2012"):
            if first and os.path.isfile(root / "JPEGImages" / f"{stem(first[0])}.jpg"):
                spec.folder = str(root)
                break
    return path


def _root_above(split: Path) -> Path | None:
    """The VOC folder in which a split file lies, or to which it is a link."""
    return next(filter(is_voc_root, (*split.parents[:3], *split.resolve().parents[:3])), None)
