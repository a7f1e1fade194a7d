"""A cross-validated tag classifier on a frozen backbone's features, and the tags that it disagrees with.

It stands in for the detector where no image was held out: every image is scored by a classifier that
learnt neither from it nor from a copy of it. Nothing here uses the global random numbers.

I images, R regions an image, K channels, C classes.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..parts import Bag
from .class_maps import FEATURE_STD, STD_IMAGES, regions

FOLDS = 5
MIN_PICTURES = FOLDS  # a class is checked if this many different pictures have its tag, and as many lack it
MAX_IMAGES = 10_000  # the classifiers learn from no more, which bounds the memory
MAX_SIDE = 24  # a larger feature map is halved before it is grouped into regions, which saves half the time
LAYOUT_GRID, LAYOUT_WIDTH, COPY_SIMILARITY = 4, 256, 0.9
EPOCHS, MIN_ITERATIONS, BATCH, LEARNING_RATE, WEIGHT_DECAY = 4, 150, 32, 0.01, 0.03
ERROR_ODDS = 0.05  # the odds that a tag is wrong, or was left out, before the image is seen
MIN_SCORE = 0.2  # of a suspect. Wrong tags blunt the calibration, so 0.5 would leave out half of them
MIN_EVIDENCE = 1.0  # the weaker class of a replacement is named only with this much evidence
CHUNK = 1000  # images that are compared at a time
NO_CLASS = -1


class Summary(NamedTuple):
    """What the check keeps of an image."""

    regions: Tensor  # [R, K] each region's mean feature, in float16
    weights: Tensor  # [R] each region's weight in the pooling. They sum to 1
    layout: Tensor  # [LAYOUT_WIDTH] a unit vector that is nearly the same for copies of a picture


class Suspect(NamedTuple):
    """The likeliest correction of an image's tags. With both classes, one tag is to replace the other."""

    image: int
    wrong: int  # a class that the image is tagged with and does not seem to show, or NO_CLASS
    missing: int  # a class that it seems to show and is not tagged with, or NO_CLASS
    score: float  # from MIN_SCORE to 1: a cautious estimate of the probability that the correction is right


class CrossValidation(NamedTuple):
    """Each image's scores from a classifier that did not learn from it."""

    logits: Tensor  # [I, C] float16
    checked: Tensor  # [C] bool; the other classes have too few pictures, and their logits mean nothing
    copies: int  # images that repeat an earlier one's picture, or nearly, and so share its fold


@cache
def _projection(width: int) -> Tensor:
    return torch.randn(width, LAYOUT_WIDTH, generator=torch.Generator().manual_seed(0))


def summarize(bag: Bag) -> Summary:
    """From the bag's feature map and saliency alone. The result is on the CPU."""
    feature_map, saliency = bag.feature_map.float(), bag.saliency
    if max(feature_map.shape[1:]) > MAX_SIDE:
        feature_map = F.avg_pool2d(feature_map[None], 2, ceil_mode=True)[0]
        saliency = None if saliency is None else F.avg_pool2d(saliency[None], 2, ceil_mode=True)[0]
    means, sizes, region_saliency = regions(replace(bag, feature_map=feature_map, saliency=saliency))
    weights = F.normalize(sizes.sign() * region_saliency.clamp(min=1e-6), p=1, dim=0)
    # Most of the image's mean is taken out, so that two pictures of one subject do not pass for copies.
    grid = F.adaptive_avg_pool2d(feature_map, LAYOUT_GRID).flatten(1).cpu()
    layout = (grid - 0.99 * grid.mean(1, keepdim=True)).flatten()
    return Summary(means.half().cpu(), weights.cpu(), F.normalize(layout @ _projection(len(layout)), dim=0))


def group_copies(layouts: Tensor) -> Tensor:
    """[I] a number for each picture, from 0. An image takes that of the most similar earlier copy."""
    groups = list(range(len(layouts)))
    for start in range(0, len(layouts), CHUNK):
        similarity, nearest = (layouts[start : start + CHUNK] @ layouts.T).tril(start - 1).max(1)
        for row in (similarity > COPY_SIMILARITY).nonzero()[:, 0].tolist():
            groups[start + row] = groups[int(nearest[row])]
    return torch.tensor(groups).unique(return_inverse=True)[1]


def _assign_folds(picture_labels: Tensor) -> Tensor:
    """A fold for each row of `picture_labels` [P, C]. A rare class's pictures are dealt out evenly."""
    counts = picture_labels.sum(0).clamp(min=1)
    rarest = F.pad(picture_labels / counts, (0, 1), value=1e-9).argmax(1)  # C for a picture without tags
    return rarest.argsort(stable=True).argsort() % FOLDS


class _Classifiers:
    """One linear classifier of regions for each fold, learnt from the other folds.

    Logits are pooled over an image's regions by log-sum-exp, so a small object can explain a tag.
    """

    def __init__(self, means: Tensor, weights: Tensor, labels: Tensor, folds: Tensor):
        sample = means[:STD_IMAGES][weights[:STD_IMAGES] > 0].float()
        self.centre = sample.mean(0)
        self.scale = FEATURE_STD / (sample - self.centre).std().clamp(min=1e-6)
        self.weight = torch.zeros(FOLDS, labels.shape[1], means.shape[2])
        self.bias = labels.mean(0).logit(1e-4).repeat(FOLDS, 1)
        self._fit(means, weights, labels, folds)

    def logits(self, means: Tensor, weights: Tensor, folds: slice) -> Tensor:
        """[B, folds, C] for `means` [B, R, K] and `weights` [B, R]."""
        weight = self.weight[folds]
        region_logits = (means.float() - self.centre) * self.scale @ weight.flatten(0, 1).T
        pooled = (region_logits + weights.log()[..., None]).logsumexp(1)
        return pooled.unflatten(1, weight.shape[:2]) + self.bias[folds]

    @torch.enable_grad()
    def _fit(self, means: Tensor, weights: Tensor, labels: Tensor, folds: Tensor) -> None:
        generator = torch.Generator().manual_seed(0)
        optimizer = torch.optim.Adam([self.weight.requires_grad_(), self.bias.requires_grad_()])
        iterations = max(EPOCHS * len(means) // BATCH, MIN_ITERATIONS)
        learns_from = (folds[:, None] != torch.arange(FOLDS))[..., None].float()
        for iteration in range(iterations):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - iteration / iterations))
            batch = torch.randint(len(means), (BATCH,), generator=generator)
            logits = self.logits(means[batch], weights[batch], slice(None))
            targets = labels[batch, None].expand_as(logits)
            loss = F.binary_cross_entropy_with_logits(logits, targets, learns_from[batch], reduction="sum")
            optimizer.zero_grad()
            (loss / BATCH + WEIGHT_DECAY * self.weight.square().sum()).backward()
            optimizer.step()


@torch.no_grad()
def cross_validate(summaries: Iterable[Summary], labels: Tensor) -> CrossValidation:
    """Score each image, given their `summaries` and `labels` [I, C] bool.

    The classifiers learn from the first MAX_IMAGES. Later ones are read one at a time, and each is scored
    by the classifier that did not learn from the most similar of the first.
    """
    summaries, learnt = iter(summaries), labels[:MAX_IMAGES].float()
    means, weights, layouts = map(torch.stack, zip(*islice(summaries, MAX_IMAGES), strict=True))
    groups = group_copies(layouts)
    pictures = int(groups.max()) + 1
    picture_labels = torch.zeros(pictures, labels.shape[1]).index_add_(0, groups, learnt).sign()
    tagged = picture_labels.sum(0)
    checked = (tagged >= MIN_PICTURES) & (pictures - tagged >= MIN_PICTURES)
    logits = torch.zeros(labels.shape, dtype=torch.float16)
    if checked.any():
        folds = _assign_folds(picture_labels[:, checked])[groups]
        classifiers = _Classifiers(means, weights, learnt[:, checked], folds)

        def score(image: int, image_means: Tensor, image_weights: Tensor, fold: int) -> None:
            scores = classifiers.logits(image_means[None], image_weights[None], slice(fold, fold + 1))
            logits[image, checked] = scores[0, 0].half()

        for image, fold in enumerate(folds.tolist()):
            score(image, means[image], weights[image], fold)
        for image, summary in enumerate(summaries, len(folds)):
            score(image, summary.regions, summary.weights, int(folds[(layouts @ summary.layout).argmax()]))
    return CrossValidation(logits, checked, len(groups) - pictures)


def calibrate(logits: Tensor, tagged: Tensor) -> Tensor:
    """[I] the log-odds that each image has a class's tag, from its `logits` [I] and `tagged` [I] bool.

    This is Platt's scaling, by Newton's method. Logits that say nothing give the tag's frequency.
    """
    count = int(tagged.sum())
    targets = torch.where(tagged, (count + 1) / (count + 2), 1 / (len(tagged) - count + 2)).double()
    inputs = F.pad((logits.double() - logits.double().mean())[:, None], (0, 1), value=1)
    frequency = targets.mean().logit()
    line = torch.stack([0 * frequency, frequency])
    for _ in range(30):
        probs = (inputs @ line).sigmoid()
        hessian = inputs.T * (probs * (1 - probs)) @ inputs + 1e-6 * torch.eye(2)
        step = torch.linalg.solve(hessian, inputs.T @ (targets - probs))
        line += step / ((inputs @ step).abs().max() / 4).clamp(min=1)  # a long step could overshoot
        if step.abs().max() < 1e-4:
            break
    return (inputs @ line if line[0] > 0 else frequency.expand(len(logits))).float()


def corrections(result: CrossValidation, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's likeliest correction, as its log-odds [I] and the classes [I] of Suspect's two fields.

    Evidence is the log of how much likelier an image's score is with a class than without it. A correction
    starts from ERROR_ODDS, and a replacement counts as one error with the evidence of both of its classes.
    """
    evidence = torch.full((2, len(labels)), -torch.inf)  # for the worst tag, and for the best other class
    classes = torch.full((2, len(labels)), NO_CLASS)
    for label in result.checked.nonzero()[:, 0].tolist():
        tagged = labels[:, label]
        log_odds, frequency = calibrate(result.logits[:, label], tagged), tagged.float().mean()
        # A rare class is seldom the missing one, so that evidence keeps the odds of the class's frequency.
        missing = log_odds - frequency.logit().clamp(min=0)
        candidates = torch.stack([frequency.logit() - log_odds, missing])
        better = torch.stack([tagged, ~tagged]) & (candidates > evidence)
        evidence[better], classes[better] = candidates[better], label
    weaker, stronger = evidence.aminmax(dim=0)
    log_odds = stronger + weaker.clamp(min=0) + torch.tensor(ERROR_ODDS).log()
    wrong, missing = classes.where((evidence == stronger) | (evidence > MIN_EVIDENCE), NO_CLASS)
    return log_odds, wrong, missing


def find_suspects(result: CrossValidation, labels: Tensor) -> list[Suspect]:
    """The images whose likeliest correction reaches MIN_SCORE, the likeliest first."""
    log_odds, wrong, missing = corrections(result, labels)
    order = log_odds.argsort(descending=True, stable=True)[: int((log_odds.sigmoid() >= MIN_SCORE).sum())]
    return [Suspect(i, int(wrong[i]), int(missing[i]), float(log_odds[i].sigmoid())) for i in order.tolist()]
