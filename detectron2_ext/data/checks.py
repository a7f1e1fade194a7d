"""What would spoil a run, found before it starts."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.layout import unread_kind
from detectron2_ext.data.limits import MAX_CLASSES
from detectron2_ext.data.tags import plain
from detectron2_ext.utils.errors import InputError, join_truncated

RARE = 10  # images
# Names, as `plain` spells them, that are classes in some datasets and mean "no tag" in others.
DOUBTFUL = re.compile(
    r"normal|healthy|good|ok|other|others|unknown|unidentified|unsorted|misc|negatives|backgrounds|blanks"
    r"|test|val|validation|(no|not|non|without) \w+"
)


def images_by_class(dataset: Dataset) -> dict[str, list[int]]:
    """For each class, the positions of the records that are tagged with it."""
    images: dict[str, list[int]] = {name: [] for name in dataset.classes}
    for position, record in enumerate(dataset.records):
        for tag in record.tags or ():
            images[dataset.classes[tag]].append(position)
    return images


def check_tags(dataset: Dataset) -> list[str]:
    """Warnings about the tags, each with what it means. Raises for a dataset that cannot train."""
    if not dataset.records:
        raise InputError(f"{dataset.name}: no images")
    if len(dataset.classes) > MAX_CLASSES:
        raise InputError(
            f"{dataset.name}: {len(dataset.classes):,} classes, over the limit of {MAX_CLASSES:,}"
        )
    if dataset.why_unlabelled:
        raise InputError(dataset.why_unlabelled)
    if not any(record.tags for record in dataset.records):
        raise InputError(
            f"{dataset.name}: no image has a tag, so there is nothing to train on. Give a table of tags, "
            "COCO, VOC or YOLO annotations, or a folder that holds one folder per class and no loose images"
        )
    return [
        *check_left_out(dataset),
        *_class_warnings(dataset),
        *_name_warnings(dataset.classes),
        *_copy_warnings(dataset.records),
    ]


def check_left_out(dataset: Dataset) -> list[str]:
    """Warnings about the pictures and videos in the dataset's folder that are not read."""
    if not dataset.left_out:
        return []
    warnings = [describe_left_out(dataset.left_out)]
    kept = {record.name.partition("/")[0] for record in dataset.records}
    emptied = {name.partition("/")[0] for name in dataset.left_out if "/" in name}
    if lost := sorted(emptied - kept - set(dataset.classes)):
        what = "class folders" if kept & set(dataset.classes) else "folders"
        warnings.append(
            f"Whole {what} are lost, since none of their files is read: {join_truncated(lost, 20)}."
        )
    return warnings


def describe_left_out(names: Sequence[str]) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(map(unread_kind, names)).items())
    return (
        f"Files of kinds that are not read are left out ({kinds}): {join_truncated(names, 10)}. "
        "Save them, or a video's frames, as JPEG or PNG."
    )


def check_proposals(records: Sequence[Record], proposals: Sequence[np.ndarray]) -> list[str]:
    """Warnings about the proposals, [N, 4] for each record. Only their counts are read."""
    empty = [record.name for record, boxes in zip(records, proposals, strict=True) if not len(boxes)]
    if not empty:
        return []
    return [
        f"No proposals for {len(empty)} of {len(records)} images: {join_truncated(empty)}. "
        "They are left out of training, and their objects are misses at test time."
    ]


def _class_warnings(dataset: Dataset) -> Iterator[str]:
    images = images_by_class(dataset)
    if absent := [name for name, rows in images.items() if not rows]:
        yield f"No image is tagged {join_truncated(absent, 20)}. The detector cannot learn such a class."
    if rare := [f"{name} ({len(rows)})" for name, rows in images.items() if 0 < len(rows) < RARE]:
        yield (
            f"Fewer than {RARE} images are tagged {join_truncated(rare, 20)}. "
            "That is usually too few to learn a class from: expect poor boxes."
        )
    if everywhere := [name for name, rows in images.items() if len(rows) == len(dataset.records)]:
        yield (
            f"Every image is tagged {join_truncated(everywhere, 20)}. Objects are located by contrast with "
            "images that lack them, so any region would do: add images without that tag."
        )
    groups = defaultdict(list)
    for name, rows in images.items():
        if rows:
            groups[tuple(rows)].append(name)
    if together := [" + ".join(names) for names in groups.values() if len(names) > 1]:
        yield (
            f"Classes that are always together: {join_truncated(together, 10, '; ')}. "
            "The tags cannot tell which object is which, so their boxes may coincide or be swapped: "
            "add images with only one of them."
        )


def _name_warnings(classes: Sequence[str]) -> Iterator[str]:
    known = set(classes)
    pieces = {name: re.split(r"\s*[/+&]\s*|\s+(?:and\s+)?", name) for name in classes}
    if joined := [name for name in classes if len(pieces[name]) > 1 and known.issuperset(pieces[name])]:
        yield (
            f"Read as one class each: {join_truncated(map(repr, joined))}. "
            "If they are lists, separate the tags by | or ; or add ::separator=TEXT to the dataset."
        )
    if doubtful := ["0"] if known == {"0", "1"} else [n for n in classes if DOUBTFUL.fullmatch(plain(n))]:
        yield (
            f"Read as a class to detect: {join_truncated(map(repr, doubtful))}. "
            "If such a name means 'nothing here', add ::no-tag=NAME to the dataset."
        )
    spellings = defaultdict(list)
    for name in classes:
        spellings[plain(name).replace(" ", "")].append(repr(name))
    for key in list(spellings):
        for plural in (f"{key}s", f"{key}es", re.sub("y$", "ies", key)):
            if plural != key and len(key) > 2 and key in spellings:
                spellings[key] += spellings.pop(plural, [])
    if alike := [" and ".join(names) for key, names in spellings.items() if len(names) > 1 and len(key) > 1]:
        yield (
            f"Classes with nearly the same name: {join_truncated(alike, 10, '; ')}. "
            "If they are one class, use one spelling, or each is trained as the other's background."
        )


def _copy_warnings(records: Sequence[Record]) -> Iterator[str]:
    first: dict[str, Record] = {}
    copies = [
        f"{other.name} and {record.name}"
        for record in records
        if record.digest and (other := first.setdefault(record.digest, record)).tags != record.tags
    ]
    if copies:
        yield (
            f"The same picture has different tags: {join_truncated(copies, 5, '; ')}. Each copy says that "
            "the other's class is absent: list the picture once, with all its tags."
        )
