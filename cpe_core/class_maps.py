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


def evidence(
    means: Tensor, sizes: Tensor, overlooked: Tensor, labels: Tensor, context_weight: float
) -> Tensor:
    """[I, R, C] how much each region speaks for each tag, from 0 to 1 for the image's best region.

    `means` is [I, R, K], `sizes` and `overlooked` are [I, R], and `labels` is [I, C].
    """
    weight, bias = means.new_zeros(labels.shape[1], means.shape[2]), means.new_full(labels.shape[1:], -3.0)
    log_shares = F.normalize(sizes.sign(), p=1).log()[..., None]
    # What the backbone overlooks is a negative for every class, or else water would be a boat and rails a train.
    context = (F.normalize(sizes * overlooked, p=1)[:, None] @ means)[:, 0]

    def loss(batch: Tensor) -> Tensor:
        pooled = (F.linear(means[batch], weight, bias) + log_shares[batch]).logsumexp(1)
        wrong = F.binary_cross_entropy_with_logits(pooled, labels[batch], reduction="none")
        return (wrong + context_weight * F.softplus(F.linear(context[batch], weight))).sum(1).mean()

    _fit(weight, bias, loss, len(means), decay=0.03)
    return F.normalize(F.linear(means, weight).relu_().mul_(labels[:, None]), p=torch.inf, dim=1)


class ClassMaps(nn.Module):
    def __init__(self, sizes: Sizes, context_weight: float, overlooked: float, levels: tuple[float, ...]):
        """Regions with less saliency than `overlooked` are context. Evidence under the first of `levels`
        is background, and over the second it is the class.
        """
        super().__init__()
        self.context_weight, self.overlooked, self.levels = context_weight, overlooked, levels
        self.scale = nn.Parameter(torch.ones(()), requires_grad=False)
        self.classifier = nn.Linear(sizes.channels, sizes.classes + 1).requires_grad_(False)

    def fit(self, bags: Iterable[Bag]) -> None:
        rows = ((*regions(bag), bag.labels) for bag in islice(bags, MOST_IMAGES))
        means, sizes, saliency, labels = map(torch.stack, zip(*rows, strict=True))
        self.scale.data = DEVIATION / means[:500][sizes[:500] > 0].std().clamp(min=1e-6)
        means *= self.scale
        best, classes = evidence(means, sizes, saliency < self.overlooked, labels, self.context_weight).max(2)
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
