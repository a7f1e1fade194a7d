"""Reading the dataset that `--boxes` names, and finding its images among the training images.

The file often lies far from the photos, or beside copies that a labelling tool has renamed or resized.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from detectron2_ext.data.dataset import Dataset, Record, Truth
from detectron2_ext.data.drawn_boxes import BoxedImage
from detectron2_ext.data.formats.coco import is_coco, without_mask
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.load import load_dataset
from detectron2_ext.data.matching import match_ids
from detectron2_ext.data.parsing import id_key, read_json
from detectron2_ext.data.spec import Spec, absolute
from detectron2_ext.utils.errors import InputError, join_truncated

logger = logging.getLogger(__name__)

THUMBNAIL = (16, 16)
SAME_PICTURE = 4  # the most that two copies' thumbnails differ on average, of 255


def read_boxed_images(
    spec: str, classes: Sequence[str], train: Sequence[Record], val: Sequence[Record]
) -> list[BoxedImage]:
    """The training images that `spec` has boxes for. `train` and `val` are inspected."""
    dataset, digests = _load(spec)
    if not dataset.truth:
        raise InputError(f"{spec}: it has no boxes. --boxes takes COCO, VOC, YOLO, CVAT or Label Studio")
    _check_classes(dataset, classes)
    rows = [(r, truth) for r, truth in zip(dataset.records, dataset.truth, strict=True) if r.tags is not None]
    located = _with_digests([record for record, _ in rows], digests)
    in_train, in_val = (_find(located, records) for records in (train, val))

    boxed: dict[str, BoxedImage] = {}
    unknown, leaked, unfinished, crowded = [], [], [], []
    for record, (_, truth), match, validates in zip(located, rows, in_train, in_val, strict=True):
        # Labelling tools also list the images that nobody has opened. `cpe review` lists only finished ones.
        if not len(truth.boxes) and not digests:
            unfinished += [record.name] if match and match.tags else []
        elif validates and match and not record.digest and match.digest != validates.digest:
            raise InputError(
                f"{spec}: a training and a validation image are both named {record.name}. "
                "Add the folder of the images that were boxed: --boxes FILE::FOLDER"
            )
        elif validates and not (match and match.digest in (validates.digest, record.digest)):
            leaked.append(record.name)
        elif match is None:
            unknown.append(record.name)
        elif dataset.metric == "coco" and truth.difficult.any():
            crowded.append(record.name)
        else:
            image = _placed(dataset, record, truth, match)
            if boxed.setdefault(match.digest, image)[2:] != image[2:]:
                raise InputError(f"{spec}: it has {match.name} twice, with different boxes")
    if leaked:
        raise InputError(
            f"{spec}: it has boxes on validation images, whose scores would then mean nothing: "
            f"{join_truncated(leaked)}. Remove them from --boxes or from --val"
        )
    if unknown:
        raise InputError(
            f"{spec}: {len(unknown)} of its images are not among the training images, or have changed since "
            f"they were boxed: {join_truncated(unknown)}"
        )
    for names, why in ((unfinished, "have no box"), (crowded, "have a crowd in place of single boxes")):
        if names:
            logger.info(f"{spec}: {len(names)} images {why}, so only tags count: {join_truncated(names)}")
    if not any(image.boxes for image in boxed.values()):
        raise InputError(f"{spec}: none of its images is completely boxed")
    return sorted(boxed.values(), key=lambda image: image.digest)


def _load(text: str) -> tuple[Dataset, dict[str, str]]:
    """The dataset and, for a file from `cpe review`, the digest that it states for each image's id."""
    spec = Spec.parse(text)
    path = absolute(spec.path)
    content = read_json(path, without_mask) if path.suffix.lower() == ".json" and path.is_file() else None
    if not (is_coco(content) and all(isinstance(x, dict) and "digest" in x for x in content["images"])):  # type: ignore[index]
        return load_dataset(text), {}
    with TemporaryDirectory() as empty:  # so that no folder of downloads is searched for its images
        dataset = load_dataset(str(replace(spec, folder=empty)))
    return replace(dataset, name=text), {id_key(x["id"]): str(x["digest"]) for x in content["images"]}  # type: ignore[index]


def _check_classes(dataset: Dataset, classes: Sequence[str]) -> None:
    used = {dataset.classes[c] for truth in dataset.truth or () for c in truth.classes}
    if strange := sorted(used - set(classes)):
        raise InputError(
            f"{dataset.name}: it has boxes of {join_truncated(map(repr, strange))}, which no training image "
            f"is tagged with. The tags are {join_truncated(map(repr, classes), 20)}"
        )


def _with_digests(records: Sequence[Record], digests: dict[str, str]) -> list[Record]:
    """The records with the stated digests, or inspected where their files are at hand."""
    if digests:
        return [replace(record, digest=digests[id_key(record.id)], path="") for record in records]
    at_hand = {x.id: x for x in inspect_images([x for x in records if os.path.isfile(x.path)])}
    return [at_hand.get(record.id) or replace(record, path="") for record in records]


def _find(located: Sequence[Record], records: Sequence[Record]) -> list[Record | None]:
    """Each located image among `records`: by its bytes, or else by its name unless its picture differs."""
    by_digest = {record.digest: record for record in records}
    by_name = [replace(record, id=record.name) for record in records]
    # A name may have another suffix, as after a conversion.
    namesakes = match_ids(by_name, [os.path.splitext(x.name)[0] for x in located], cover_records=False)
    exact = {record.name: record for record in records}
    matches = []
    for image, row in zip(located, namesakes, strict=True):
        namesake = exact.get(image.name, None if row is None else records[row])
        if namesake and image.digest and image.digest not in by_digest:
            namesake = namesake if image.path and _same_picture(image, namesake) else None
        matches.append(by_digest.get(image.digest, namesake))
    return matches


def _same_picture(a: Record, b: Record) -> bool:
    first, second = (
        np.array(Image.fromarray(record.read()).resize(THUMBNAIL, Image.Resampling.BOX), float)
        for record in (a, b)
    )
    return bool(np.abs(first - second).mean() <= SAME_PICTURE)


def _placed(dataset: Dataset, record: Record, truth: Truth, match: Record) -> BoxedImage:
    """The boxes that were drawn on `record`, in the pixels of the training image `match`."""
    size = np.array([match.width, match.height] * 2)
    stated = np.array([record.width, record.height] * 2) if record.width else size
    if not record.path and (stated != size).any():  # without the picture, nothing shows that it was resized
        raise InputError(
            f"{dataset.name}: it says that {record.name} is {record.width} x {record.height}, but the "
            f"upright training image is {match.width} x {match.height}, so its boxes would be misplaced"
        )
    boxes = (truth.boxes * size / stated).clip(0, size).round(2)
    if (boxes[:, 2:] <= boxes[:, :2]).any():
        raise InputError(f"{dataset.name}: {record.name} has a box with no area inside the image")
    rows = sorted(zip((dataset.classes[c] for c in truth.classes), boxes.tolist(), strict=True))
    return BoxedImage(match.name, match.digest, [box for _, box in rows], [name for name, _ in rows])


def with_drawn_tags(dataset: Dataset, boxed: Sequence[BoxedImage]) -> Dataset:
    """The inspected dataset, in which a boxed image without tags takes the classes of its boxes.

    Tags that differ from the boxes stay: the detector learns from the boxes anyway, and other tags would
    change the class maps, and with them every cached mask.
    """
    drawn, records, differing = {image.digest: image.classes for image in boxed}, [], []
    classes = (*dataset.classes, *sorted({x for names in drawn.values() for x in names} - {*dataset.classes}))
    for record in dataset.records:
        tags = tuple(sorted({classes.index(name) for name in drawn.get(record.digest, ())}))
        if record.digest in drawn and record.tags is None:
            record = replace(record, tags=tags)
        elif record.digest in drawn and record.tags != tags:
            differing.append(record.name)
        records.append(record)
    if differing:
        logger.warning(
            f"{dataset.name}: the tags of {join_truncated(differing)} differ from their drawn boxes. "
            "The detector learns from the boxes"
        )
    return replace(dataset, classes=classes, records=tuple(records))
