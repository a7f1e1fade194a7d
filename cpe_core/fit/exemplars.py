"""What a user's boxes on a few images say about the masks of all the others.

They show what a whole object of each class looks like, how much wider than its mask its box is drawn, and
for which classes masks are of no use. M masks in an image, G drawn boxes, K channels, C classes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..assignment import Seeds
from ..geometry import apply_deltas, area, clipped, iou, to_deltas
from .candidates import Candidates

MATCH_IOU, MISS_IOU = 0.5, 0.45  # a mask's box is an example above the first, a counter-example below
FEATURE_SCALE, SHAPE_SCALE = 0.2, 0.5  # the cosine distance, and the log size or aspect, that count as 1
SMOOTHING, MAX_FACTOR = 0.02, 20
PRIOR_F1, PRIOR_BOXES = 0.6, 3  # a class's F1 starts as if so many boxes had shown this one
F1_LEVELS = (0.25, 0.55)  # pseudo boxes get no weight at the first F1, and their full weight at the second
PRIOR_MATCHES = 5  # a class's size correction is halved when it rests on so many boxes


def _shape(boxes: Tensor) -> Tensor:
    """[N, 2] the log size and the log aspect of `boxes` [N, 4]."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-6).T
    return torch.stack([area(boxes).clamp(min=1e-12).log() / 2, (width / height).log()], 1)


def exemplar_factors(
    images: Sequence[Candidates], embeddings: Sequence[Tensor], scores: Sequence[Tensor], tag: int
) -> list[Tensor]:
    """For each mask, how much more it resembles the drawn objects than the masks that would pass for them.

    Each argument has an entry for each image with that `tag`: the image, [M, K] of unit length, and [M].
    An image's own boxes do not count for it, so its pseudo boxes still show how well mining works.
    """
    examples = []
    for index, (image, looks, image_scores) in enumerate(zip(images, embeddings, scores, strict=True)):
        if image.drawn is None or not len(boxes := image.drawn.boxes[image.drawn.classes == tag]):
            continue
        overlaps = iou(boxes, image.boxes)
        best, rows = overlaps.max(1)
        missed = (overlaps.amax(0) < MISS_IOU) * image_scores / image_scores.max()
        weights = torch.block_diag(((best > MATCH_IOU) / len(boxes) ** 0.5)[:, None], missed[:, None])
        shapes = _shape(torch.cat([boxes, image.boxes]))
        examples.append((torch.cat([looks[rows], looks]), shapes, weights, torch.full([len(shapes)], index)))
    if not examples:
        return [torch.ones_like(x) for x in scores]
    example_looks, shapes, weights, sources = map(torch.cat, zip(*examples, strict=True))
    factors = []
    for index, (image, looks) in enumerate(zip(images, embeddings, strict=True)):
        distances = (1 - looks @ example_looks.T) / FEATURE_SCALE
        distances += (torch.cdist(_shape(image.boxes), shapes) / SHAPE_SCALE) ** 2 / 2
        drawn, missed = ((-distances.clamp(max=30)).exp() @ (weights * (sources != index)[:, None])).T
        factors.append(((drawn + SMOOTHING) / (missed + SMOOTHING)).clamp(1 / MAX_FACTOR, MAX_FACTOR))
    return factors


def compare(pairs: Sequence[tuple[Seeds, Seeds]], classes: int) -> tuple[Tensor, Tensor]:
    """From the pseudo boxes and the drawn boxes of the same images, what to do with each class's others.

    Returns their weight [C] from 0 to 1, and the deltas [C, 4] that give them the drawn boxes' size.
    """
    boxes, matches, deltas = torch.zeros(classes), torch.zeros(classes), torch.zeros(classes, 4)
    for pseudo, drawn in pairs:
        boxes.index_add_(0, pseudo.classes, pseudo.scores).index_add_(0, drawn.classes, drawn.scores)
        if len(pseudo.boxes):
            best, rows = (iou(drawn.boxes, pseudo.boxes) * (drawn.classes[:, None] == pseudo.classes)).max(1)
            matched = (best > MATCH_IOU).float()
            matches.index_add_(0, drawn.classes, matched)
            deltas.index_add_(0, drawn.classes, matched[:, None] * to_deltas(pseudo.boxes[rows], drawn.boxes))
    f1 = 2 * (matches + PRIOR_F1 * PRIOR_BOXES) / (boxes + 2 * PRIOR_BOXES)
    low, high = F1_LEVELS
    deltas[:, :2] = 0  # shifts to the left and to the right cancel out
    return ((f1 - low) / (high - low)).clamp(0, 1), deltas / (matches[:, None] + PRIOR_MATCHES)


def corrected(seeds: Seeds, weights: Tensor, deltas: Tensor) -> Seeds:
    """Pseudo boxes, as fractions of their image, after the results of `compare`."""
    boxes = clipped(apply_deltas(seeds.boxes, deltas[seeds.classes]), (1, 1))
    return Seeds(boxes, seeds.classes, seeds.scores * weights[seeds.classes])
