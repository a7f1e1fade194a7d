"""Pseudo boxes from tags: class maps say what is where, and SAM's masks say where one object ends."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import torch
from torch import Tensor
from yacs.config import CfgNode

from cpe_core.assignment import Seeds
from cpe_core.fit import exemplars
from cpe_core.fit.candidates import Candidates, describe
from cpe_core.fit.dense_detector import DenseDetector
from cpe_core.fit.mask_mining import mine
from cpe_core.fit.masks import prompt_points
from cpe_core.fit.patch_labels import from_boxes, from_masks
from cpe_core.models.detector import DetectionModel

from ..data.dataset import Record
from ..data.drawn_boxes import BoxedImage
from ..utils.errors import InputError, join_truncated
from ..utils.progress import track
from . import comm
from .loader import Item, load
from .mapper import Mapper
from .mask_source import MaskSource
from .sampling import boxed_repeats, choose_images

logger = logging.getLogger(__name__)

EXEMPLAR_IMAGES = 100  # the most boxed images that are compared with the others' masks
MAP_IMAGES = 1500  # the most boxed images that supervise the class maps
RELIABLE = 0.5  # the pseudo boxes of a class with less weight do not supervise the class maps

type Rows = dict[int, list[list[float]]]  # by an item's index: x1 y1 x2 y2 in original pixels, class, weight
type Boxes = dict[int, Seeds]  # by an item's index, as fractions of the image's size


@torch.no_grad()
def pseudo_box_rows(
    cfg: CfgNode, model: DetectionModel, mapper: Mapper, items: Sequence[Item], boxed: Sequence[BoxedImage]
) -> Rows:
    """The drawn boxes of the `boxed` images, and pseudo boxes for at most MODEL.MASKS.IMAGES others.

    The head must be prepared. Its object maps are learnt here, from the boxes and masks that are chosen.
    """
    head, options = model.head, cfg.MODEL.MASKS
    assert isinstance(head, DenseDetector)
    drawn = _drawn_boxes(items, boxed, model.classes)
    chosen = choose_images([item.record.tags or () for item in items], options.IMAGES, cfg.SEED)
    boxes = {i: Seeds(torch.zeros(0, 4), torch.zeros(0).long(), torch.zeros(0)) for i in chosen}
    coverages, weights = {}, torch.ones(len(model.classes))
    if any(items[i].record.tags for i in chosen if i not in drawn):
        images = _candidates(cfg, model, head, mapper, items, chosen, drawn)
        mined = dict(
            zip(images, mine(list(images.values()), options.RECURRENCE, options.ROUNDS), strict=True)
        )
        boxes = {i: seeds for i, (seeds, _) in mined.items()}
        coverages = {i: images[i].coverage[masks] for i, (_, masks) in mined.items()}
        if pairs := [(boxes[i], image.drawn) for i, image in images.items() if image.drawn]:
            weights, deltas = exemplars.compare(pairs, len(model.classes))
            boxes = {i: exemplars.corrected(seeds, weights, deltas) for i, seeds in boxes.items()}
        _log_pseudo_boxes([x for i, x in boxes.items() if i not in drawn], weights, model.classes, len(items))

    torch.manual_seed(cfg.SEED)
    reliable = {
        i: (boxes[i], coverage)
        for i, coverage in coverages.items()
        if i not in drawn and (weights[list(items[i].record.tags or ())] >= RELIABLE).all()
    }
    _fit_object_maps(cfg, model, head, mapper, items, reliable, drawn)
    rows = {
        i: torch.column_stack([x.boxes * _size(items[i].record), x.classes, x.scores]).tolist()
        for i, x in (boxes | drawn).items()
    }
    return comm.all_gather(rows)[0]  # machines may round differently


def as_seeds(rows: Rows, items: Sequence[Item]) -> dict[str, Seeds]:
    """The boxes that have any weight by Record.path, for the mapper."""
    tables = {
        items[index].record.path: torch.tensor([row for row in boxes if row[5]]).view(-1, 6)
        for index, boxes in rows.items()
    }
    return {path: Seeds(table[:, :4], table[:, 4].long(), table[:, 5]) for path, table in tables.items()}


def _size(record: Record) -> Tensor:
    return torch.tensor([record.width, record.height] * 2)


def _drawn_boxes(items: Sequence[Item], boxed: Sequence[BoxedImage], classes: Sequence[str]) -> Boxes:
    by_digest, index_of = (
        {image.digest: image for image in boxed},
        {name: i for i, name in enumerate(classes)},
    )
    return {
        index: Seeds(
            torch.tensor(image.boxes, dtype=torch.float32).view(-1, 4) / _size(item.record),
            torch.tensor([index_of[name] for name in image.classes], dtype=torch.int64),
            torch.ones(len(image.boxes)),
        )
        for index, item in enumerate(items)
        if (image := by_digest.get(item.record.digest))
    }


def _candidates(
    cfg: CfgNode,
    model: DetectionModel,
    head: DenseDetector,
    mapper: Mapper,
    items: Sequence[Item],
    chosen: Sequence[int],
    drawn: Boxes,
) -> dict[int, Candidates]:
    """For the `chosen` images and some of the boxed ones, unless SAM finds nothing. Processes share them."""
    # An image whose tags are wrong would be searched for the wrong classes.
    usable = [i for i, seeds in drawn.items() if {*seeds.classes.tolist()} == {*(items[i].record.tags or ())}]
    rows = choose_images([items[i].record.tags or () for i in usable], EXEMPLAR_IMAGES, cfg.SEED)
    examples = dict.fromkeys(usable[row] for row in rows)
    indices = list(dict.fromkeys(i for i in chosen if i not in drawn or i in examples) | examples)

    source, described = MaskSource(cfg, model), []
    shard = [items[index] for index in indices[comm.get_rank() :: comm.get_world_size()]]
    for record, features, probs, tags in _read(model, head, mapper, shard, "Masks"):
        masks = source(record, prompt_points(probs.sum(2), cfg.MODEL.MASKS.POINTS))
        described.append(describe(masks, features, probs, tags, head.contrast) if len(masks.boxes) else None)
    images = {i: x for i, x in zip(indices, comm.interleave(comm.all_gather(described)), strict=True) if x}
    if not any(len(image.tags) for image in images.values()):
        raise InputError("SAM finds no mask in any tagged image. Are they blank?")
    for index, image in images.items():
        image.drawn = drawn.get(index)
    return images


def _log_pseudo_boxes(mined: Sequence[Seeds], weights: Tensor, classes: Sequence[str], images: int) -> None:
    counts = [count for seeds in mined if (count := int(seeds.scores.count_nonzero()))]
    logger.info(f"{sum(counts)} pseudo boxes from SAM's masks, in {len(counts)} of the {images} images")
    if poor := [name for name, weight in zip(classes, weights, strict=True) if weight < RELIABLE]:
        logger.info(f"Masks fit the drawn boxes of {join_truncated(poor)} poorly, so those count for more")


def _fit_object_maps(
    cfg: CfgNode,
    model: DetectionModel,
    head: DenseDetector,
    mapper: Mapper,
    items: Sequence[Item],
    masked: Mapping[int, tuple[Seeds, Tensor]],
    drawn: Boxes,
) -> None:
    """Learn from patches of the boxed images, and of those whose pseudo boxes have their masks [G, P]."""
    indices, background = list(drawn), len(model.classes)
    rows = choose_images([items[i].record.tags or () for i in indices], MAP_IMAGES, cfg.SEED)
    indices, repeats = [*masked, *(indices[row] for row in rows)], boxed_repeats(len(rows), len(masked))
    patch_features, patch_classes = [], []
    read = _read(model, head, mapper, [items[index] for index in indices], "Pseudo boxes")
    for (_, features, probs, _), index in zip(read, indices, strict=True):
        if index in drawn:
            draws = [from_boxes(drawn[index], features.shape[:2], background) for _ in range(repeats)]
        else:
            draws = [from_masks(*masked[index], probs.sum(2), background)]
        for patches, classes in draws:
            patch_features.append(features.flatten(0, 1)[patches].half())
            patch_classes.append(classes)
    head.object_maps.fit_patches(*(model.to_device(torch.stack(x)) for x in (patch_features, patch_classes)))


def _read(
    model: DetectionModel, head: DenseDetector, mapper: Mapper, items: Sequence[Item], label: str
) -> Iterator[tuple[Record, Tensor, Tensor, Tensor]]:
    """Each image's record, and on the CPU its features [H, W, K], class maps [H, W, T] and tags [T]."""
    # The seed 0 picks a view that is not flipped.
    with closing(track(load(mapper, ((item, 0) for item in items)), label, len(items))) as samples:
        for sample, item in zip(samples, items, strict=True):
            bag = model.bag(sample)
            features = head.tag_maps.patch_features(bag)
            class_probs, _ = head.tag_maps.probabilities(features, bag.tags)
            yield item.record, features.cpu(), class_probs.cpu(), bag.tags.cpu()
