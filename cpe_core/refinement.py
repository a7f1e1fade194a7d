"""A chain of proposal classifiers, each supervised by the one before through a miner."""

import torch
from torch import Tensor, nn

from .assignment import all_background
from .geometry import apply_deltas, to_deltas
from .losses import regression_loss
from .parts import Bag, Miner, Output


def small_linear(inputs: int, outputs: int, std: float = 0.01) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer


class Refinement(nn.Module):
    """OICR's refinement stages. The test score is their mean.

    Args:
        width: that of the proposals' features.
        classes: C, without the background.
        miner: turns one stage's scores into the targets of the next.
        stages: the number of classifiers.
        regressing: how many of them, from the last, also regress boxes.
        first_weight: the weight of the first stage's losses.
    """

    def __init__(
        self, width: int, classes: int, miner: Miner, stages: int, regressing: int, first_weight: float
    ):
        super().__init__()
        self.miner, self.classes, self.first_weight = miner, classes, first_weight
        self.classifiers = small_linear(width, stages * (classes + 1))
        self.regressors = small_linear(width, 4 * regressing, std=0.001) if regressing else None

    def forward(self, bag: Bag, features: Tensor, first_scores: Tensor | None) -> Output:
        """Score `features` [N, width]. In training, `first_scores` [N, C] supervise the first stage."""
        logits = self.classifiers(features).unflatten(1, (-1, self.classes + 1))  # [N, stages, C + 1]
        scores = logits.detach().softmax(2)[..., :-1]
        deltas = self.regressors(features).split(4, 1) if self.regressors else ()
        output = Output(scores.mean(1))
        if first_scores is None:
            output.boxes = apply_deltas(bag.boxes, torch.stack(deltas).mean(0)) if deltas else None
            return output

        plain_stages = logits.shape[1] - len(deltas)
        for k, stage in enumerate(logits.unbind(1)):
            if len(bag.tags):
                output.seeds = self.miner.select(bag, scores[:, k - 1] if k else first_scores.detach())
                targets = self.miner.assign(bag, output.seeds, self.classes)
            else:
                targets = all_background(bag.boxes, self.classes)
            weight = 1.0 if k else self.first_weight
            output.losses[f"loss_refine{k + 1}"] = weight * self.miner.loss(stage, targets)
            if k >= plain_stages:
                target_deltas = to_deltas(bag.boxes, targets.boxes)
                weights = weight * targets.weights * (targets.classes < self.classes)
                box_loss = regression_loss(deltas[k - plain_stages], target_deltas, weights)
                output.losses[f"loss_box{k + 1}"] = box_loss
        return output
