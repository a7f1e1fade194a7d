"""After a fit: cross-validate a tag classifier on the training images, and store the result in the run."""

import copy
import logging
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor
from yacs.config import CfgNode

from cpe_core.fit import tag_check
from cpe_core.models.detector import DetectionModel
from cpe_core.parts import Bag

from .. import runs
from ..data.dataset import Record
from ..evaluation.tag_check import (
    PROBABILITIES,
    SuspectTags,
    TagCheck,
    class_figures,
    load_tag_check,
    store_tag_check,
)
from ..utils.files import digest_of, without_home
from ..utils.progress import track
from . import comm
from .loader import Item, load
from .mapper import Mapper
from .sampling import choose_images

logger = logging.getLogger(__name__)

MAX_CLASSES = 1000  # only the commonest are checked, which bounds the memory
TOGETHER = 0.9  # two classes seldom occur apart if this fraction of the images with either have both


def check_tags(
    cfg: CfgNode, model: DetectionModel, mapper: Mapper, items: Sequence[Item], folder: Path
) -> None:
    """Give the run in `folder` its tag check, unless it has the one for these images and tags.

    Every process calls it, and the first does the work. A backbone that trains has learnt from every
    image's tags, so none could be held out: such a run gets no check.
    """
    if model.frozen and comm.is_main_process():
        records = [item.record for item in items]
        data = digest_of((model.classes, sorted((x.digest, x.name, x.tags) for x in records)), {})
        if not (stored := load_tag_check(folder)) or stored.data != data:
            records = _in_learning_order(records, cfg.SEED)
            with closing(summaries(model, mapper, records)) as stream:
                check = _check(records, stream, model.classes, data)
            runs.remove_tag_check(folder)
            store_tag_check(folder, check)
            if check.suspects:
                logger.info(f"The tags of {len(check.suspects)} images are worth a look: see the report")
    comm.synchronize()


def _in_learning_order(records: Sequence[Record], seed: int) -> list[Record]:
    """In random order, with those first that the classifier is to learn from."""
    first = choose_images([record.tags or () for record in records], tag_check.MAX_IMAGES, seed)
    return [records[index] for index in dict.fromkeys([*first, *range(len(records))])]


def summaries(
    model: DetectionModel, mapper: Mapper, records: Sequence[Record]
) -> Generator[tag_check.Summary]:
    """Each image's summary, from its cached feature map where there is one."""
    mapper = copy.copy(mapper)
    mapper.needs_image = False  # decoding the images would take longer than all the rest
    jobs = ((Item(record, None, 0), 0) for record in records)  # the seed 0 gives all images the same view
    with closing(track(load(mapper, jobs), "Checking tags", len(records))) as samples:
        for sample in samples:
            with torch.no_grad():
                output = (
                    sample.feature_maps[0] if sample.feature_maps else model.feature_map(sample.images[0])
                )
            feature_map, saliency = model.split_saliency(output)
            empty, size = sample.proposals, sample.views[0].size
            yield tag_check.summarize(Bag(empty, empty, feature_map, model.stride, size, saliency=saliency))


def _check(
    records: Sequence[Record], stream: Generator[tag_check.Summary], classes: Sequence[str], data: str
) -> TagCheck:
    counts = Counter(tag for record in records for tag in record.tags or ())
    commonest = sorted(tag for tag, _ in counts.most_common(MAX_CLASSES))
    names, labels = [classes[tag] for tag in commonest], label_matrix(records, commonest)
    result = tag_check.cross_validate(stream, labels)
    figures = {}
    for column in result.checked.nonzero()[:, 0].tolist():
        probs = tag_check.calibrate(result.logits[:, column], labels[:, column]).double().sigmoid()
        figures[names[column]] = class_figures(probs.numpy(), labels[:, column].numpy())
    suspects = []
    for image, *columns, score in tag_check.find_suspects(result, labels):
        record = records[image]
        wrong, missing = (None if column == tag_check.NO_CLASS else names[column] for column in columns)
        tags = [classes[tag] for tag in record.tags or ()]
        suspects.append(SuspectTags(record.name, without_home(record.path), tags, wrong, missing, score))
    return TagCheck(
        data=data,
        images=len(records),
        copies=result.copies,
        counts={name: counts[tag] for tag, name in enumerate(classes)},
        together=[[names[a], names[b]] for a, b in _seldom_apart(labels)],
        thresholds=list(PROBABILITIES),
        classes=figures,
        suspects=suspects,
    )


def label_matrix(records: Sequence[Record], tags: Sequence[int]) -> Tensor:
    """[I, T] bool: whether each image has each of the `tags`."""
    column = {tag: index for index, tag in enumerate(tags)}
    labels = torch.zeros(len(records), len(tags), dtype=torch.bool)
    for row, record in zip(labels.numpy(), records, strict=True):
        row[[column[tag] for tag in record.tags or () if tag in column]] = True
    return labels


def _seldom_apart(labels: Tensor) -> list[list[int]]:
    """Pairs of columns of `labels` [I, C], at most one for each class and the classes after it."""
    both = torch.zeros(labels.shape[1], labels.shape[1])
    for chunk in labels.split(tag_check.CHUNK):
        both.addmm_(chunk.float().T, chunk.float())
    fraction, partner = (both / (both.diag() + both.diag()[:, None] - both)).triu(1).max(1)
    return [[first, int(partner[first])] for first in (fraction >= TOGETHER).nonzero()[:, 0].tolist()]
