"""Proposal Cluster Learning (Tang et al., 2018): seeds are the centres of clusters of good proposals."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assignment import Targets
from ..geometry import iou
from ..parts import register
from .many_seeds import ManySeeds


def top_group(scores: Tensor, groups: int) -> Tensor:
    """[N] True for the `scores` [N] in the highest group of a k-means with evenly spread first means."""
    scores = scores.double()
    means = torch.linspace(scores.min(), scores.max(), groups, dtype=scores.dtype)
    for _ in range(300):
        group = (scores[:, None] - means).abs().argmin(1)
        moved = means.scatter_reduce(0, group, scores, "mean", include_self=False)
        if torch.equal(moved, means):
            break
        means = moved
    return group == group[scores.argmax()]


def graph_centres(boxes: Tensor, link_iou: float) -> Tensor:
    """[K, 2] rows of `boxes` [N, 4], which come best first: each cluster's best box, and its centre.

    The box with most links is a centre, and leaves the graph with its neighbours. The better box wins a tie.
    """
    links = (iou(boxes, boxes) > link_iou).fill_diagonal_(True)
    left, degrees = torch.ones(len(boxes), dtype=torch.bool), links.sum(1)
    clusters = []
    while left.any():
        centre = int((degrees * left).argmax())
        members = (links[centre] & left).nonzero()[:, 0]
        clusters.append((int(members[0]), centre))
        left[members] = False
        degrees -= links[members].sum(0)
    return torch.tensor(sorted(clusters))


@register
class PCL(ManySeeds):
    """Clusters a tag's top proposals by their overlap, and takes the clusters' centres as seeds.

    Args:
        groups: the k of a k-means on the scores, whose highest group are the top proposals.
        link_iou: two top proposals that overlap by more are linked.
        centres: the largest number of seeds for a tag.
        foreground_iou: a proposal that overlaps a seed by this much gets its class.
        ignore_iou: a proposal that overlaps no seed by this much is ignored.
    """

    def __init__(
        self,
        *,
        groups: int = 3,
        link_iou: float = 0.4,
        centres: int = 5,
        foreground_iou: float = 0.5,
        ignore_iou: float = 0.1,
    ):
        super().__init__(foreground_iou=foreground_iou, ignore_iou=ignore_iou)
        if groups < 1 or centres < 1 or not 0 <= link_iou <= 1:
            raise ValueError("PCL needs GROUPS and CENTRES of 1 or more, and LINK_IOU from 0 to 1")
        self.groups, self.link_iou, self.centres = groups, link_iou, centres

    def mine(self, boxes: Tensor, scores: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        # Both searches are loops of small steps, each of which would wait for a GPU.
        top = free[top_group(scores[free].cpu(), self.groups)]
        best, centre = top[graph_centres(boxes[top].cpu(), self.link_iou)[: self.centres]].T
        return centre, scores[best]

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        """Each centre's foreground is one bag, scored by its mean probability. Background is as in OICR."""
        log_p = -F.cross_entropy(logits.float(), targets.classes, reduction="none")
        foreground = targets.classes < logits.shape[1] - 1
        members = foreground & (targets.seed == targets.seed[foreground].unique()[:, None])  # [bags, N]
        log_mean = torch.where(members, log_p, -torch.inf).logsumexp(1) - members.sum(1).log()
        bags = ((members * targets.weights).sum(1) * log_mean).sum()
        return -(bags + (targets.weights * log_p)[~foreground].sum()) / len(logits)
