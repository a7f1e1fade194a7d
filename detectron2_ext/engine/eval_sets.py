"""The datasets that a run is scored on, and how each relates to its training images."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from yacs.config import CfgNode

from ..data.checks import check_left_out
from ..data.dataset import Dataset
from ..data.load import BUILT_IN, load_dataset
from ..utils.errors import InputError, join_truncated
from . import splits

logger = logging.getLogger(__name__)


@dataclass
class About:
    """What dataset.json says of a dataset, besides its path and DATASETS.TEST_IMAGES."""

    trained_on: bool = False  # most of its annotated images are training images
    overlap: int = 0  # how many of the scored images are
    excluded: list[str] = field(default_factory=list)  # the names of the records that were not scored
    boxes: bool = True  # False when its boxes are unusable, and it was read without them
    warnings: list[str] = field(default_factory=list)

    def warn(self, dataset: Dataset, warning: str) -> None:
        self.warnings.append(warning)
        logger.warning(f"{dataset.name}: {warning}")


def folder_names(cfg: CfgNode) -> list[str]:
    """A short name for each of DATASETS.TEST, unique among them."""
    names: list[str] = []
    for spec in map(str, cfg.DATASETS.TEST):
        path = Path(spec.partition("::")[0]).absolute()  # a run's config spells a built-in name as its path
        built_in = (name for name, place in BUILT_IN.items() if path.match(place))
        name = next(built_in, re.sub(r"[^\w-]+", "_", path.stem))
        name += f"_first{cfg.DATASETS.TEST_IMAGES}" if cfg.DATASETS.TEST_IMAGES else ""
        names.append(f"{name}_{len(names) + 1}" if name in names else name)
    return names


def read_eval_sets(cfg: CfgNode, fit: bool) -> list[tuple[Dataset, str, About]]:
    """DATASETS.TEST, inspected, each with its proposal file or "".

    A fit's first is its training set, which needs no boxes. Its others must be of use as validation sets.
    """
    sets = []
    for i, (spec, file) in enumerate(splits.specs(cfg, "TEST")):
        about = About()
        try:
            dataset = load_dataset(spec).first(cfg.DATASETS.TEST_IMAGES)
            _check_classes(cfg, dataset, strict=fit and i > 0)
            dataset = splits.inspected(cfg, dataset)
        except InputError as error:
            if i or not fit:
                raise
            dataset = splits.inspected(cfg, load_dataset(spec, boxes=False).first(cfg.DATASETS.TEST_IMAGES))
            about.boxes = False
            cause = " ".join(str(error).split())
            about.warn(dataset, f"It is scored by its tags alone, since its boxes cannot be used: {cause}")
        sets.append((dataset, file, about))
    return sets


def _check_classes(cfg: CfgNode, dataset: Dataset, strict: bool) -> None:
    """Refuse boxes of other classes only. `strict` also refuses other tags only, and no labels at all."""
    classes = dataset.classes
    if strict:
        labelled = {tag for record in dataset.records for tag in record.tags or ()}
        labelled.update(c for truth in dataset.truth or () for c in truth.classes.tolist())
        classes = tuple(dataset.classes[c] for c in sorted(labelled))
    if (strict or dataset.truth) and not set(cfg.DATASETS.CLASSES) & set(classes):
        raise InputError(
            f"{dataset.name} has none of the model's classes, so it cannot be scored: "
            f"it has {join_truncated(classes) or 'no tags'}, "
            f"and the model has {join_truncated(cfg.DATASETS.CLASSES)}"
        )


def hold_out(cfg: CfgNode, dataset: Dataset, about: About, trained: Collection[str]) -> Dataset:
    """A validation set without the images whose digests are among the `trained`."""
    rows = [i for i, record in enumerate(dataset.records) if record.digest not in trained]
    about.excluded = [record.name for record in dataset.records if record.digest in trained]
    if not rows:
        raise InputError(f"{dataset.name}: each of its images is also a training image, so none can validate")
    if about.excluded:
        about.warn(
            dataset,
            f"{len(about.excluded)} of its {len(dataset.records)} images are also training images, "
            f"and are left out of its scores: {join_truncated(about.excluded)}.",
        )
    truth = dataset.truth and tuple(dataset.truth[i] for i in rows)
    dataset = replace(dataset, records=tuple(dataset.records[i] for i in rows), truth=truth)
    _check_classes(cfg, dataset, strict=True)
    return dataset


def describe(
    dataset: Dataset, about: About, trained: Collection[str] | None, train: Sequence[Dataset]
) -> None:
    """Fill in `about`. `trained` holds the training images' digests, if they are known."""
    shared = [record.name for record in dataset.records if record.digest in (trained or ())]
    unseen = sum(r.tags is not None and r.digest not in (trained or ()) for r in dataset.records)
    about.overlap, about.trained_on = len(shared), len(shared) > unseen
    if trained is None:
        about.warn(dataset, "The training images are not at hand, so some of these may be among them.")
    if shared and unseen:
        about.warn(
            dataset,
            f"{len(shared)} of its {len(dataset.records)} images are training images, "
            f"so its scores mix seen and unseen ones: {join_truncated(shared)}.",
        )
    whole = next((each for each in train if each.source == dataset.source), dataset)
    if about.trained_on and any(record.tags for record in whole.records):
        about.warnings += splits.training_warnings(whole)  # logged when training began
    else:
        for warning in check_left_out(dataset):
            about.warn(dataset, warning)
