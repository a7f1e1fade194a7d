"""From all training images' candidate masks to pseudo boxes, by comparing masks across images.

M masks in an image, K channels, R reference images.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..assignment import Seeds
from ..geometry import iou
from .candidates import Candidates, favour_twins, favour_wholes, similarity
from .exemplars import exemplar_factors

TAGGED_REFERENCES, UNTAGGED_REFERENCES = 40, 80  # images that each mask is compared with, for a class
RECURRENCE = 7.5  # a score is multiplied by exp(RECURRENCE * (AUC - 1))
VOTERS, VOTES = 300, 3  # a class's consensus: the best VOTES masks in each of so many images
CONSENSUS = 0.6  # its exponent
CONSENSUS_FEATURES, CONSENSUS_LOG_AREA = 0.15, 0.85  # see candidates.similarity
RELATIVE = 0.75  # at 1, only a mask's rank in its image would count, and not how sure the image is
MIN_RATIO = 0.1  # a pseudo box has at least this fraction of the best score for its tag in its image
NMS_IOU = 0.5


def recurrence(embeddings: Tensor, tagged: Tensor, untagged: Tensor) -> Tensor:
    """[M] the AUC with which each mask tells a class's images from others, by its nearest mask in each.

    A speed limit sign recurs in all the images with that tag, and the sign above it in only a few.

    Args:
        embeddings: [M, K] of unit length.
        tagged, untagged: [R, most masks, K] the masks of other images, padded with zeros.
    """
    if not (len(tagged) and len(untagged)):
        return embeddings.new_ones(len(embeddings))
    positive, negative = ((images @ embeddings.T).amax(1) for images in (tagged, untagged))
    return (positive[:, None] > negative).float().mean((0, 1))


def consensus(
    embeddings: Sequence[Tensor], areas: Sequence[Tensor], scores: Sequence[Tensor]
) -> list[Tensor]:
    """How much each mask resembles the best masks in the other images of its class, in looks and size.

    Each argument has an entry for each image with that tag: [M, K] of unit length, [M] and [M].
    """
    if len(scores) == 1:
        return [torch.ones_like(scores[0])]
    votes = []
    for image, image_scores in enumerate(scores[:VOTERS]):
        best, rows = image_scores.topk(min(VOTES, len(image_scores)))
        weights = F.normalize((best / best[0]) ** 3, p=1, dim=0)
        votes.append((embeddings[image][rows], areas[image][rows], weights, torch.full_like(rows, image)))
    vote_embeddings, vote_areas, weights, voters = map(torch.cat, zip(*votes, strict=True))
    agreements = []
    for image, (masks, mask_areas) in enumerate(zip(embeddings, areas, strict=True)):
        cosines = masks @ vote_embeddings.T
        alike = similarity(cosines, mask_areas, vote_areas, CONSENSUS_FEATURES, CONSENSUS_LOG_AREA)
        agreement = alike @ (weights * (voters != image))
        agreements.append(agreement / agreement.max().sqrt() + 1e-6)
    return agreements


def select(image: Candidates, scores: Tensor) -> Tensor:
    """The rows of the masks to keep by their `scores` [M], best first. No two overlap much or are nested."""
    clashes = image.inside | image.inside.T | (iou(image.boxes, image.boxes) > NMS_IOU)
    free, rows = scores >= MIN_RATIO * scores.max(), []
    for row in scores.argsort(descending=True, stable=True)[: int(free.sum())].tolist():
        if free[row]:
            rows.append(row)
            free &= ~clashes[row]
    return torch.tensor(rows)


def mine(
    images: Sequence[Candidates], use_recurrence: bool = True, rounds: int = 2
) -> list[tuple[Seeds, Tensor]]:
    """Each image's pseudo boxes, as fractions of its size, and the rows of their masks.

    A box's score is its weight in training: 1 if it is as good as the best box of a typical image.

    Args:
        images: in random order, each with at least one mask. Those without tags serve as references.
        use_recurrence: see `recurrence`.
        rounds: how often the masks are scored again by their `consensus`.
    """
    mean = torch.cat([image.features for image in images]).mean(0)
    embeddings = [F.normalize(image.features - mean) for image in images]
    tags = [image.tags.tolist() for image in images]
    # Each entry: rows of masks, their classes and their weights
    chosen = [[(torch.zeros(0).long(), torch.zeros(0).long(), torch.zeros(0))] for _ in images]
    for tag in sorted({tag for image_tags in tags for tag in image_tags}):
        tagged = [i for i, image_tags in enumerate(tags) if tag in image_tags]
        scores = [images[i].scores[:, tags[i].index(tag)] for i in tagged]
        if use_recurrence:
            untagged = [i for i, image_tags in enumerate(tags) if tag not in image_tags]
            scores = _with_recurrence(embeddings, tagged, untagged, scores)
        class_images, class_embeddings = [images[i] for i in tagged], [embeddings[i] for i in tagged]
        first, scores = scores, _rescored(class_images, class_embeddings, scores, rounds)
        if any(image.drawn for image in class_images):
            factors = exemplar_factors(class_images, class_embeddings, scores, tag)
            first = [x * factor for x, factor in zip(first, factors, strict=True)]
            scores = _rescored(class_images, class_embeddings, first, rounds)
        typical = torch.stack([image_scores.max() for image_scores in scores]).median()
        for i, image_scores in zip(tagged, scores, strict=True):
            rows = select(images[i], image_scores)
            weights = (image_scores[rows] / typical).clamp(max=1).sqrt()
            chosen[i].append((rows, torch.full_like(rows, tag), weights))
    results = []
    for image, entries in zip(images, chosen, strict=True):
        rows, classes, weights = map(torch.cat, zip(*entries, strict=True))
        results.append((Seeds(image.boxes[rows], classes, weights), rows))
    return results


def _with_recurrence(
    embeddings: Sequence[Tensor], tagged: list[int], untagged: list[int], scores: Sequence[Tensor]
) -> list[Tensor]:
    positives = tagged[:TAGGED_REFERENCES]
    references = pad_sequence([embeddings[i] for i in positives + untagged[:UNTAGGED_REFERENCES]], True)
    with_tag, without = references[: len(positives)], references[len(positives) :]
    aucs = (recurrence(embeddings[i], with_tag[torch.tensor(positives) != i], without) for i in tagged)
    return [x * (RECURRENCE * (auc - 1)).exp() for x, auc in zip(scores, aucs, strict=True)]


def _rescored(
    images: Sequence[Candidates], embeddings: Sequence[Tensor], first: Sequence[Tensor], rounds: int
) -> list[Tensor]:
    """One class's final scores [M] in each of its images."""
    first = [favour_twins(image, x) for image, x in zip(images, first, strict=True)]
    scores = [favour_wholes(image.inside, x) for image, x in zip(images, first, strict=True)]
    for _ in range(rounds):
        factors = [x**CONSENSUS for x in consensus(embeddings, [image.areas for image in images], scores)]
        scores = [
            favour_wholes(image.inside, x * factor) * factor
            for image, x, factor in zip(images, first, factors, strict=True)
        ]
    return [x / x.max() ** RELATIVE for x in scores]
