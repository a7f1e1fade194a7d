"""The datasets of a run: read, checked, and paired with their proposals before any work starts."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from yacs.config import CfgNode

from ..data.checks import check_proposals, check_tags
from ..data.dataset import Dataset
from ..data.images import inspect_images
from ..data.load import load_dataset
from ..proposals.source import get_proposals, search_missing
from ..utils.errors import InputError, join_truncated
from . import comm
from .loader import Item

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """An inspected dataset with each image's proposals, or with None for a head that needs none."""

    dataset: Dataset
    proposals: Sequence[np.ndarray] | None

    def items(self) -> list[Item]:
        return [Item(record, self.proposals, row) for row, record in enumerate(self.dataset.records)]


def specs(cfg: CfgNode, use: str) -> list[tuple[str, str]]:
    """DATASETS.TRAIN or DATASETS.TEST, each with its proposal file or ""."""
    names, files = cfg.DATASETS[use], cfg.DATASETS[f"PROPOSAL_FILES_{use}"]
    if files and len(files) != len(names):
        raise InputError(f"DATASETS.PROPOSAL_FILES_{use} must name one file for each of DATASETS.{use}")
    return list(zip(map(str, names), files or [""] * len(names), strict=True))


def read_training_sets(cfg: CfgNode) -> list[tuple[Dataset, str]]:
    """DATASETS.TRAIN without boxes, each with its proposal file or ""."""
    if not cfg.DATASETS.TRAIN:
        raise InputError("DATASETS.TRAIN names no dataset")
    first = cfg.DATASETS.TRAIN_IMAGES
    return [(load_dataset(spec, boxes=False).first(first), file) for spec, file in specs(cfg, "TRAIN")]


def set_classes(cfg: CfgNode, datasets: Sequence[Dataset]) -> None:
    """Write the training data's classes into the config."""
    ids = {name: i for d in datasets for name, i in zip(d.classes, d.category_ids, strict=True)}
    names = datasets[0].classes if len(datasets) == 1 else tuple(sorted(ids))
    cfg.DATASETS.CLASSES = names
    unique = len(set(ids.values())) == len(ids)
    cfg.DATASETS.CATEGORY_IDS = tuple(ids[name] if unique else i for i, name in enumerate(names, 1))


def inspected(cfg: CfgNode, dataset: Dataset) -> Dataset:
    """The dataset with its images opened and measured, each process taking a shard."""
    rank, world = comm.get_rank(), comm.get_world_size()
    shards = comm.all_gather(inspect_images(dataset.records[rank::world], stretch=cfg.INPUT.STRETCH_16_BIT))
    return replace(dataset, records=tuple(comm.interleave(shards)))


def training_warnings(dataset: Dataset) -> list[str]:
    """Raises for a dataset that cannot train."""
    warnings = check_tags(dataset)
    if unknown := [record.name for record in dataset.records if record.tags is None]:
        warnings.append(
            f"{len(unknown)} images have no annotation and are left out: {join_truncated(unknown)}."
        )
    return warnings


def check_for_training(dataset: Dataset) -> None:
    for note in dataset.notes:
        logger.info(f"{dataset.name}: {note}")
    for warning in training_warnings(dataset):
        logger.warning(f"{dataset.name}: {warning}")


def tagged_digests(datasets: Iterable[Dataset]) -> list[str]:
    """The digest of each image that training can use."""
    return [record.digest for dataset in datasets for record in dataset.records if record.tags is not None]


def with_proposals(dataset: Dataset, file: str = "") -> Split:
    """Missing proposals are made here, each process searching a shard."""
    if not file:
        search_missing(dataset.records, (comm.get_rank(), comm.get_world_size()))
        comm.synchronize()
    proposals = get_proposals(dataset.records, file)
    for warning in check_proposals(dataset.records, proposals):
        logger.warning(f"{dataset.name}: {warning}")
    return Split(dataset, proposals)


def training_items(splits: Sequence[Split], classes: Sequence[str]) -> list[Item]:
    """The trainable images, tagged with the model's classes, in an order that no file format changes."""
    index = {name: i for i, name in enumerate(classes)}
    items = [
        Item(
            replace(record, tags=tuple(index[split.dataset.classes[tag]] for tag in record.tags)), source, row
        )
        for split in splits
        for record, source, row in split.items()
        if record.tags is not None and (source is None or len(source[row]))
    ]
    if not items:
        raise InputError(
            f"no image of {join_truncated(split.dataset.name for split in splits)} has proposals"
        )
    return sorted(items, key=lambda item: (item.record.digest, item.record.tags))


def fingerprint(items: Sequence[Item]) -> str:
    """Changes when a training image or its tags do."""
    return hashlib.sha256(repr([(record.digest, record.tags) for record, _, _ in items]).encode()).hexdigest()


def proposal_fingerprint(items: Sequence[Item]) -> str:
    """Changes when a training image's proposals do, whichever file holds them."""
    rows = sorted(
        (item.record.digest, hashlib.sha256(boxes.astype("<f4").tobytes()).hexdigest())
        for item in items
        if (boxes := item.proposals()) is not None
    )
    return hashlib.sha256(repr(rows).encode()).hexdigest()
