"""A linear classifier of a frozen backbone's cells, learnt from tags alone.

Each image's cells are grouped into R regions. A tag classifier pooled over regions finds the ones that
explain each tag. Those teach a classifier of C classes and background, which is then applied to single cells.
"""

from collections.abc import Callable, Iterable
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .parts import Bag, Sizes

GRID = 7  # R = GRID x GRID
MOST_IMAGES = 10_000  # enough for a linear classifier; it bounds the memory
STEPS, BATCH = 400, 64
DEVIATION = 4 / 3  # features are scaled to this, so that the rates and decays suit any backbone


def regions(bag: Bag) -> tuple[Tensor, Tensor, Tensor]:
    """Spherical k-means on the cells, from a grid: each region's mean [R, K], size [R] and saliency [R]."""
    cells = bag.feature_map.flatten(1).T.float()
    means = F.adaptive_avg_pool2d(bag.feature_map.float(), GRID).flatten(1).T
    for _ in range(4):
        nearest = (cells @ F.normalize(means, dim=1).T).argmax(1)
        members = F.one_hot(nearest, GRID**2).T.float()
        sizes = members.sum(1)
        members /= sizes.clamp(min=1)[:, None]
        means = members @ cells
    return means, sizes, sizes.sign() if bag.saliency is None else members @ bag.saliency.flatten()


@torch.enable_grad()
def _fit(weight: Tensor, bias: Tensor, loss: Callable[[Tensor], Tensor], images: int, decay: float) -> None:
    """Lower `loss`, a function of a batch's image indices, by changing `weight` and `bias`."""
    optimizer = torch.optim.Adam([weight.requires_grad_(), bias.requires_grad_()])
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 5e-3 * min(1, 2 * (1 - step / STEPS))
        optimizer.zero_grad()
        (loss(torch.randint(images, (BATCH,))) + decay * weight.square().sum()).backward()
        optimizer.step()
    weight.requires_grad_(False)
    bias.requires_grad_(False)


def _weighted(means: Tensor, weights: Tensor) -> Tensor:
    """[I, K] the mean of each image's regions [I, R, K] under `weights` [I, R]; 0 where they are all 0."""
    return (F.normalize(weights, p=1)[:, None] @ means)[:, 0]


def with_lookalikes(labels: Tensor, looks: Tensor, alike: float) -> Tensor:
    """`labels` [I, C] with each tag's look-alikes added, so that all of the object explains the tag, and not
    only the detail that tells them apart.

    Classes are alike if the means of their images' `looks` [I, K] are within the cosine `alike`, and if that
    is not because they share their images.
    """
    typical, counts = F.normalize(labels.T @ looks), labels.sum(0)
    apart = labels.T @ labels < 0.1 * counts.minimum(counts[:, None])
    return (labels + labels @ ((typical @ typical.T > alike) & apart).float()).sign()


def tag_directions(means: Tensor, sizes: Tensor, noticed: Tensor, labels: Tensor, context: float) -> Tensor:
    """[C, K] the weights of a tag classifier that is pooled over regions.

    `means` is [I, R, K], `sizes` and `noticed` are [I, R], and `labels` is [I, C]. What the backbone has not
    noticed cannot explain a tag, and is a negative of weight `context`. Or else water would be a boat.
    """
    weight, bias = means.new_zeros(labels.shape[1], means.shape[2]), means.new_full(labels.shape[1:], -3.0)
    overlooked = _weighted(means, sizes * ~noticed)
    every, salient = (F.normalize(x.sign(), p=1).log()[..., None] for x in (sizes, sizes * noticed))

    def loss(batch: Tensor) -> Tensor:
        log_shares = torch.where(labels[batch, None] > 0, salient[batch], every[batch])
        pooled = (F.linear(means[batch], weight, bias) + log_shares).logsumexp(1)
        wrong = F.binary_cross_entropy_with_logits(pooled, labels[batch], reduction="none")
        return (wrong + context * F.softplus(F.linear(overlooked[batch], weight))).sum(1).mean()

    _fit(weight, bias, loss, len(means), decay=0.03)
    return weight


class ClassMaps(nn.Module):
    def __init__(
        self, sizes: Sizes, context: float, overlooked: float, alike: float, levels: tuple[float, ...]
    ):
        """Regions with less saliency than `overlooked` are not noticed. Evidence for a tag is 1 in the
        image's best region. Under the first of `levels` it means background, and over the second the class.
        """
        super().__init__()
        self.context, self.overlooked, self.alike, self.levels = context, overlooked, alike, levels
        self.scale = nn.Parameter(torch.ones(()), requires_grad=False)
        self.classifier = nn.Linear(sizes.channels, sizes.classes + 1).requires_grad_(False)

    def fit(self, bags: Iterable[Bag]) -> None:
        rows = ((*regions(bag), bag.labels) for bag in islice(bags, MOST_IMAGES))
        means, sizes, saliency, labels = map(torch.stack, zip(*rows, strict=True))
        self.scale.data = DEVIATION / means[:500][sizes[:500] > 0].std().clamp(min=1e-6)
        means *= self.scale
        noticed = saliency >= saliency.amax(1, keepdim=True).clamp(max=self.overlooked)
        looks = _weighted(means, sizes * saliency) - _weighted(means, sizes * ~noticed).mean(0)
        wider = with_lookalikes(labels, looks, self.alike)
        directions = tag_directions(means, sizes, noticed, wider, self.context)

        def evidence(image: Tensor, tags: Tensor) -> tuple[Tensor, Tensor]:
            return F.normalize((image @ directions.T).relu() * tags, p=torch.inf, dim=0).max(1)

        best, classes = map(torch.stack, zip(*map(evidence, means, labels), strict=True))
        low, high = self.levels
        classes[best <= high] = labels.shape[1]
        sure = ((best < low) | (best > high)) & (sizes > 0)

        def loss(batch: Tensor) -> Tensor:
            wrong = F.cross_entropy(self.classifier(means[batch]).mT, classes[batch], reduction="none")
            return (wrong * sure[batch]).mean()

        _fit(self.classifier.weight.zero_(), self.classifier.bias.zero_(), loss, len(means), decay=0.003)

    def cells(self, bag: Bag) -> Tensor:
        """[H, W, K] the scaled features."""
        return bag.feature_map.permute(1, 2, 0).float() * self.scale

    def forward(self, cells: Tensor) -> Tensor:
        """[H, W, K] -> logits [H, W, C + 1]."""
        return self.classifier(cells)
