"""The two-stream score and the losses, all in float32 and in log space."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _log_class_probability(logits: Tensor, background: bool) -> tuple[Tensor, Tensor]:
    """log p and log (1 - p) of the softmax over classes, [..., N, C] each, exact even where p rounds to 1."""
    classes = logits.shape[-1]
    log_p = (F.pad(logits, (0, 1)) if background or classes == 1 else logits).log_softmax(-1)
    top = log_p.argmax(-1, keepdim=True)
    others = log_p.scatter(-1, top, -torch.inf)
    log_not_p = (-others.exp()).log1p().scatter(-1, top, others.logsumexp(-1, keepdim=True))
    return log_p[..., :classes], log_not_p[..., :classes]


def two_stream_scores(logits: Tensor, background: bool = False) -> Tensor:
    """[..., N, C] softmax over classes times softmax over proposals, from `logits` [2, ..., N, C] (Eq. 1).

    With `background`, and always for one class, a logit fixed at 0 joins the softmax over classes.
    """
    by_class, by_proposal = logits.float()
    return _log_class_probability(by_class, background)[0].exp() * by_proposal.softmax(-2)


def image_loss(logits: Tensor, labels: Tensor, background: bool = False) -> Tensor:
    """Cross-entropy of the summed two-stream scores against `labels` [C], averaged over classes (Eq. 3).

    `logits` is [2, ..., N, C], and the result [...]. The softmax over proposals sums to 1, so 1 minus the
    image score is the same sum over 1 - p, and nothing needs a clamp.
    """
    by_class, by_proposal = logits.float()
    log_p, log_not_p = _log_class_probability(by_class, background)
    log_right = torch.where(labels > 0, log_p, log_not_p)
    return -(log_right + by_proposal.log_softmax(-2)).logsumexp(-2).mean(-1)


def refinement_loss(logits: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross-entropy of `logits` [N, C + 1], averaged over all N proposals (Eq. 4)."""
    return (weights * F.cross_entropy(logits.float(), classes, reduction="none")).mean()


def regression_loss(deltas: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Weighted smooth L1 between `deltas` and `targets` [N, 4], averaged over all N proposals."""
    return (weights * F.smooth_l1_loss(deltas.float(), targets, reduction="none").sum(1)).mean()
