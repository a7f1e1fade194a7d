"""Pseudo boxes from tags: class maps say what is where, and SAM's masks say where one object ends."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor
from yacs.config import CfgNode

from cpe_core.assignment import Seeds
from cpe_core.fit.candidates import Candidates, describe
from cpe_core.fit.dense_detector import DenseDetector
from cpe_core.fit.mask_mining import labelled_patches, mine
from cpe_core.fit.masks import prompt_points
from cpe_core.models.detector import DetectionModel

from ..data.dataset import Record
from ..utils.errors import InputError
from ..utils.progress import track
from . import comm
from .loader import Item, load
from .mapper import Mapper
from .mask_source import MaskSource

logger = logging.getLogger(__name__)

NO_TAG = -1
MAX_REPEATS = 8
TINY_PATCHES = 2.0  # a box is tiny if the square root of its area is under this many patches
MIN_SHRINK = 1.5  # zooming in helps only if the resize shrank the photo by at least this factor
MIN_BOXES = 10  # a class needs this many pseudo boxes before its box sizes can trigger a zoom

type Rows = dict[int, list[list[float]]]  # by an item's index: x1 y1 x2 y2 in original pixels, class, weight


@torch.no_grad()
def pseudo_box_rows(cfg: CfgNode, model: DetectionModel, mapper: Mapper, items: Sequence[Item]) -> Rows:
    """Pseudo boxes for at most MODEL.MASKS.IMAGES of the images. Each process finds a shard's masks.

    The head must be prepared. Its object maps are learnt here, from the masks that are chosen.
    """
    head, options = model.head, cfg.MODEL.MASKS
    assert isinstance(head, DenseDetector)
    chosen = choose_images([item.record.tags or () for item in items], options.IMAGES, cfg.SEED)
    shard = [items[index] for index in chosen[comm.get_rank() :: comm.get_world_size()]]
    described = comm.interleave(comm.all_gather(list(_describe(cfg, model, head, mapper, shard))))
    images = {index: image for index, image in zip(chosen, described, strict=True) if image}
    if not any(len(image.tags) for image in images.values()):
        raise InputError("SAM finds no mask in any tagged image. Are they blank?")
    mined = mine(list(images.values()), options.RECURRENCE, options.ROUNDS)

    torch.manual_seed(cfg.SEED)
    rows, patch_features, patch_classes = {}, [], []
    read = _read(model, head, mapper, [items[index] for index in images], "Pseudo boxes")
    for (record, features, probs, _), index, (seeds, masks) in zip(read, images, mined, strict=True):
        boxes = seeds.boxes * torch.tensor([record.width, record.height] * 2)
        rows[index] = torch.column_stack([boxes, seeds.classes, seeds.scores]).tolist()
        patches, classes = labelled_patches(images[index], seeds, masks, probs.sum(2), len(model.classes))
        patch_features.append(features.flatten(0, 1)[patches].half())
        patch_classes.append(classes)
    head.object_maps.fit_patches(*(model.to_device(torch.stack(x)) for x in (patch_features, patch_classes)))
    counts = [len(boxes) for boxes in rows.values() if boxes]
    logger.info(f"{sum(counts)} pseudo boxes from SAM's masks, in {len(counts)} of the {len(items)} images")
    return comm.all_gather(rows)[0]  # machines may round differently


def needs_zoom(cfg: CfgNode, model: DetectionModel, rows: Rows, items: Sequence[Item]) -> bool:
    """Whether some class's pseudo boxes are mostly tiny, in photos that have lost much to the resize."""
    if not cfg.MODEL.MASKS.AUTO_ZOOM or cfg.INPUT.ZOOM > 1:
        return False
    tiny = defaultdict(list)
    for index, boxes in rows.items():
        record = items[index].record
        shrink = max(record.width, record.height) / max(cfg.INPUT.SIDES_TRAIN)
        for x1, y1, x2, y2, label, _ in boxes:
            patches = math.sqrt((x2 - x1) * (y2 - y1)) / shrink / model.stride
            tiny[label].append(patches < TINY_PATCHES and shrink >= MIN_SHRINK)
    return any(np.mean(flags) > 0.5 for flags in tiny.values() if len(flags) >= MIN_BOXES)


def as_seeds(rows: Rows, items: Sequence[Item]) -> dict[str, Seeds]:
    """The same boxes by Record.path, for the mapper."""
    tables = {items[index].record.path: torch.tensor(boxes).view(-1, 6) for index, boxes in rows.items()}
    return {path: Seeds(table[:, :4], table[:, 4].long(), table[:, 5]) for path, table in tables.items()}


def choose_images(tags: Sequence[Sequence[int]], limit: int, seed: int) -> list[int]:
    """The indices of at most `limit` images, in random order. Rare tags keep all their images."""
    order = np.random.default_rng(seed).permutation(len(tags))
    seen: Counter[int] = Counter()
    turns = []  # for each image, how many earlier ones have its least-seen tag; the lowest are kept
    for index in order:
        turns.append(min(seen[tag] for tag in tags[index] or (NO_TAG,)))
        seen.update(tags[index] or (NO_TAG,))
    return order[np.sort(np.argsort(turns, kind="stable")[:limit])].tolist()


def balanced(items: Sequence[Item]) -> list[Item]:
    """Repeat factor sampling (Gupta et al., 2019): each image about 1 / sqrt(f) times, at most MAX_REPEATS.

    f is the fraction of the images that have its rarest tag.
    """
    tags = [item.record.tags or (NO_TAG,) for item in items]
    counts = Counter(tag for image_tags in tags for tag in image_tags)
    counts[NO_TAG] = len(items)
    factors = (math.sqrt(len(items) / min(counts[tag] for tag in image_tags)) for image_tags in tags)
    return [item for item, x in zip(items, factors, strict=True) for _ in range(min(round(x), MAX_REPEATS))]


def _describe(
    cfg: CfgNode, model: DetectionModel, head: DenseDetector, mapper: Mapper, items: Sequence[Item]
) -> Iterator[Candidates | None]:
    """None for an image in which SAM finds nothing."""
    source = MaskSource(cfg, model)
    for record, features, probs, tags in _read(model, head, mapper, items, "Masks"):
        masks = source(record, prompt_points(probs.sum(2), cfg.MODEL.MASKS.POINTS))
        yield describe(masks, features, probs, tags, head.contrast) if len(masks.boxes) else None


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
