"""An outside plug-in file whose components keep state: a memory bank, and a head with an EMA teacher."""

import copy
import random

import torch
import torch.nn.functional as F
from torch import nn

from cpe_core.methods.mil import MIL
from cpe_core.methods.oicr import OICR
from cpe_core.parts import Head, Memory, ScorePlugin, register


@register
class Bank(ScorePlugin):
    """Pulls an image's mean feature toward a queue of recent ones, and toward its own last one."""

    def __init__(self, sizes):
        super().__init__()
        self.queue = nn.Buffer(torch.zeros(6, sizes.features))
        self.last = Memory()

    def forward(self, bag, logits):
        if not self.training:
            return logits, {}
        feature = bag.features.mean(0)
        bag.record(self, feature=feature)
        target = self.queue[random.randrange(6)] + self.last.get(bag.image_id, 0)
        return logits, {"pull": (feature - target).square().mean()}

    def after_step(self, step):
        for image_id, values in step.records:
            self.queue.copy_(torch.cat([self.queue[1:], values["feature"][None]]))
            self.last[image_id] = values["feature"]


@register
class Counting(OICR):
    """A miner that notes each step, and how many calls it had in it."""

    def __init__(self):
        super().__init__()
        self.steps = Memory()

    def select(self, bag, scores):
        bag.record(self, iteration=bag.iteration)
        return super().select(bag, scores)

    def after_step(self, step):
        calls = [(record.image_id, int(record.values["iteration"])) for record in step.records]
        self.steps[step.iteration] = (step.max_iter, calls, torch.rand(()).item())


@register
class MeanTeacher(Head):
    needs_second_view = True

    def __init__(self, sizes, miner, plugins):
        super().__init__()
        self.mil = MIL(sizes, miner, plugins)
        self.norms = nn.Sequential(
            nn.BatchNorm2d(sizes.channels), nn.BatchNorm2d(sizes.channels, momentum=None)
        )
        self.student = nn.Linear(sizes.features, sizes.classes)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)

    def forward(self, bag):
        output = self.mil(bag)
        if self.training:
            output.losses["agree"] = F.mse_loss(self.student(bag.second.features), self.teacher(bag.features))
            output.losses["time"] = (
                self.norms(bag.feature_map[None].float())[0, :, 0, 0].square().mean() / 100
            )
        return output

    def after_step(self, step):
        for mean, weight in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            mean.lerp_(weight, 0.5)
