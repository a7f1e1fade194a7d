"""YOLO's text files, one for each image, as Ultralytics, Darknet, Roboflow and labelImg lay them out.

A line is `class x y width height`, with the box's centre and size as fractions of the upright image.
"""

import logging
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.entries import Box, Entry, Label, Listing, checked_box, listed_entries
from detectron2_ext.data.export import NOTE, Export, Output
from detectron2_ext.data.file_names import output_stems
from detectron2_ext.data.holdout import hold_out
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.layout import Contents, files_under, is_image, stem
from detectron2_ext.data.locate import ImageFinder, sample_of
from detectron2_ext.data.parsing import class_name, naming, read_text
from detectron2_ext.data.spec import NoLabels, Spec
from detectron2_ext.utils.boxes import to_xywh
from detectron2_ext.utils.errors import InputError, join_truncated

logger = logging.getLogger(__name__)

SPLITS = ("train", "val", "valid", "validation", "test")
NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labelmap.txt")
LINE = re.compile(r"\d+(\.0*)?(\s+[-+.\deE]+){4,}")
SLACK = 0.01  # by which Ultralytics lets a coordinate pass the image's edge


def read_yaml(file: Path, spec: Spec, boxes: bool) -> Listing:
    """The splits of a data.yaml that the spec names, or else its training split."""
    config = _config(file)
    if "names" not in config and "nc" not in config:
        raise NoLabels(f"{file}: not a YOLO dataset, which has the keys 'train' and 'names'")
    splits = [split for split in SPLITS if config.get(split)]
    chosen = spec.get_list("split") or splits[:1] or ["train"]
    if unknown := [split for split in chosen if split not in splits]:
        raise InputError(f"{file}: no split {unknown[0]!r}. It has {join_truncated(splits) or 'none'}")
    with naming(file):
        places = [place for split in chosen for place in _as_list(config[split])]
        paths = [
            path for place in places for path in _images_at(file, str(config.get("path") or ""), place, spec)
        ]
    if not (paths := list(dict.fromkeys(paths))):
        raise InputError(f"{file}: no images in {join_truncated(places)}")

    root = Path(os.path.commonpath([os.path.dirname(path) for path in paths]))
    entries = listed_entries(root, {Path(path).relative_to(root).as_posix(): None for path in paths})
    files = {
        entry.name: next(filter(os.path.isfile, _label_names(Path(entry.path).as_posix())), "")
        for entry in entries
    }
    notes = [f"The YOLO split {' and '.join(chosen)} is read. Its images are in {root}."]
    if others := [split for split in splits if config[split] not in [config[each] for each in chosen]]:
        notes.append(
            f"Not read: {', '.join(others)}. To read one, give {spec.with_option('split', others[0])}"
        )
    return _labelled(entries, {name: path for name, path in files.items() if path}, file, boxes, notes)


def label_files(contents: Contents) -> dict[str, str]:
    """The relative name of each image's text file. {} if there are none, or if they hold other text."""
    texts = {name for name in contents.files if name.endswith(".txt")}
    if not texts:
        return {}
    pairs = {image: name for image in contents.images for name in _label_names(image)[::-1] if name in texts}
    lines = [
        line for name in sample_of(list(pairs.values()), 100) for line in _lines(contents.folder / name)[:1]
    ]
    return pairs if any(map(LINE.fullmatch, lines)) else {}


def names_file(contents: Contents, pairs: Mapping[str, str]) -> Path | None:
    """The nearest file of class names above the text files. Roboflow's lies above the split's folder."""
    first = (contents.folder / next(iter(pairs.values()))).parent
    for folder in (first, *first.parents):
        configs = (file for file in sorted(folder.glob("*.y*ml")) if b"names" in file.read_bytes())
        lists = filter(Path.is_file, (folder / name for name in NAME_LISTS))
        if file := next((file for file in configs if "names" in _config(file)), None) or next(lists, None):
            return file
        if not folder.is_relative_to(contents.folder):
            break
    return None


def read_label_files(contents: Contents, pairs: Mapping[str, str], boxes: bool) -> Listing:
    files = {image: str(contents.folder / name) for image, name in pairs.items()}
    entries = listed_entries(contents.folder, dict.fromkeys(contents.images))
    return _labelled(entries, files, names_file(contents, pairs), boxes, ["The labels are YOLO text files."])


def _config(file: Path) -> dict[str, Any]:
    try:  # Every value is read as text, so that a class named `no` does not become False.
        config = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    return (
        {key: value for key, value in config.items() if value != "null"} if isinstance(config, dict) else {}
    )


def _as_list(value: str | list[str]) -> list[str]:
    return value if isinstance(value, list) else [value]


def _images_at(file: Path, root: str, place: str, spec: Spec) -> list[str]:
    """The images in a split's folder or list.

    Datasets are moved without a change to their paths, and Roboflow writes ../train for the train beside the
    file. So the path's leading folders are dropped until the rest is there.
    """
    parts = posixpath.normpath(place.replace("\\", "/")).split("/")
    bases = (
        [spec.image_folder] if spec.image_folder else [file.parent / os.path.expanduser(root), file.parent]
    )
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    if parts[0] == "..":  # what lies beside the file is its dataset's, and what lies above may be another's
        tails[:2] = tails[1::-1]
    for path in (Path(os.path.normpath(base / tail)) for tail in tails for base in bases):
        if path.is_dir():
            return [os.path.normpath(path / name) for name in files_under(path) if is_image(name)]
        if path.is_file():
            located = ImageFinder(path, spec).locate(filter(str.strip, read_text(path).split("\n")))
            return [located.path(name) for name in located.names]
    raise InputError(
        f"{file}: the YOLO split {place} is missing. Name the folder above it: {spec.path}::FOLDER"
    )


def _label_names(image: str) -> list[str]:
    """Ultralytics' place for an image's text file, with labels for the last images folder, and Darknet's."""
    beside = f"{stem(image)}.txt"
    return [re.sub(r"^(.*/|)(images|JPEGImages)/", r"\1labels/", beside), beside]


def _class_names(file: Path) -> dict[int, str]:
    with naming(file):
        if file.suffix.lower() not in (".yaml", ".yml"):
            return dict(enumerate(map(class_name, read_text(file).rstrip().split("\n"))))
        config = _config(file)
        names = config.get("names") or [f"class_{i}" for i in range(int(config["nc"]))]
        if isinstance(names, str):
            raise ValueError("'names' must be a list of class names")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): class_name(name) for index, name in pairs}


def _lines(path: str | Path) -> list[str]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:  # it holds only numbers
        return [line.strip() for line in file if line.strip()]


def _labelled(
    entries: list[Entry], files: Mapping[str, str], names_at: Path | None, boxes: bool, notes: list[str]
) -> Listing:
    """Give each entry the labels in its text file. An image without one is background, as in Ultralytics."""
    names = _class_names(names_at) if names_at else {}
    has_keypoints = names_at is not None and b"kpt_shape" in names_at.read_bytes()
    lines = {name: _lines(path) for name, path in files.items()}
    boxed = [
        Record(entry.id, entry.name, entry.path, None) for entry in entries if boxes and lines.get(entry.name)
    ]
    sizes = {record.name: (record.width, record.height) for record in inspect_images(boxed)}
    for entry in entries if files else ():
        entry.labels = []
        for line in lines.get(entry.name, ()):
            with naming(f"{files[entry.name]}, in {line[:60]!r}"):
                index, *values = line.split()
                if not re.fullmatch(r"\d+(\.0*)?", index):
                    raise ValueError("a YOLO line starts with the number of its class")
                number = int(index.partition(".")[0])
                if names_at and number not in names:
                    raise ValueError(f"{names_at} names no class {number}")
                box = _box(values[:4] if has_keypoints else values, *sizes[entry.name]) if boxes else None
                entry.labels.append(Label(names.get(number, str(number)), box=box))
    notes.append(
        f"The class names are in {names_at}." if names_at else "No file names the classes, so numbers do."
    )
    if not files:
        notes.append("No image has a text file, in labels/ or beside it.")
    elif len(files) < len(entries):
        notes.append(f"{len(entries) - len(files)} images have no text file, so they are background.")
    return Listing(entries, names.values(), notes=notes, objects=set(names.values()))


def _box(texts: Sequence[str], width: int, height: int) -> Box | None:
    """In pixels, from a box, from a box and its confidence, or around a polygon's points."""
    values = [float(text) for text in texts]
    if not values:
        return None
    if len(values) in (4, 5):
        x, y, w, h = values = values[:4]
        x1, y1, x2, y2 = x - w / 2, y - h / 2, x + w / 2, y + h / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        x1, y1, x2, y2 = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise ValueError("a YOLO line has a class and then x y width height, or a polygon's points")
    if max(values) > 1 + SLACK:
        raise ValueError("YOLO coordinates are fractions of the image, from 0 to 1")
    return checked_box(x1 * width, y1 * height, x2 * width, y2 * height)


def write_yolo(output: Output, export: Export) -> str:
    """Returns the name of the main file."""
    images = export.images
    in_val = hold_out([image.record.digest for image in images], [image.classes.tolist() for image in images])
    # CVAT refuses images that lie directly in images/, even where a list gives their subset.
    stems = output_stems(export.names, flat=True)
    stems = [f"{'val' if val else 'train'}/{name}" for val, name in zip(in_val, stems, strict=True)]
    export.write_images(output, "images", stems)
    for image, name in zip(images, stems, strict=True):
        boxes = to_xywh(image.boxes) / np.tile([image.record.width, image.record.height], 2)
        rows = zip(image.classes, boxes, strict=True)
        text = "".join(f"{c} {x + w / 2:.7f} {y + h / 2:.7f} {w:.7f} {h:.7f}\n" for c, (x, y, w, h) in rows)
        output.write_text(f"labels/{name}.txt", text)
    output.write_text("classes.txt", "".join(f"{name}\n" for name in export.classes))
    content = {"train": "images/train", "val": "images/val", "names": dict(enumerate(export.classes))}
    if not any(in_val):
        content["val"] = content["train"]
        logger.warning(
            "No picture can be spared for validation, and Ultralytics needs some, so `val` in data.yaml is "
            "its `train`. Validation scores will mean nothing. For CVAT, delete the `val` line"
        )
    text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
    output.write_text("data.yaml", f"# {NOTE}\n{text}")
    return "data.yaml"
