"""One training iteration: SOLVER.IMS_PER_BATCH images, on any number of processes."""

import random
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from yacs.config import CfgNode

from cpe_core.assignment import Seeds
from cpe_core.fit.dense_detector import DenseDetector
from cpe_core.fit.map_contrast import MapContrast
from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample
from cpe_core.parts import Bag, Losses

from ..utils.errors import InputError
from ..utils.progress import track
from . import comm
from .after_step import AfterStep
from .loader import Item, draws, load
from .mapper import Mapper
from .passes import Passes
from .solver import build_optimizer, learning_rate
from .throughput import is_light
from .weight_average import WeightAverage


class ImageLosses(NamedTuple):
    """One image's losses, still on the device."""

    iteration: int
    file_name: str
    names: list[str]
    values: Tensor


class Step(NamedTuple):
    """What one process did in one iteration."""

    losses: list[ImageLosses]
    learning_rate: float
    data_seconds: float  # spent waiting for samples
    sample: Sample  # the last one
    seeds: Seeds | None  # its pseudo boxes, in its view


def check_processes(cfg: CfgNode, world: int) -> None:
    if cfg.SOLVER.IMS_PER_BATCH % world:
        raise InputError(
            f"{world} processes cannot share SOLVER.IMS_PER_BATCH = {cfg.SOLVER.IMS_PER_BATCH} evenly"
        )


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that components may use, so there is no random state to save or share."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:  # these two may belong to the program that calls us
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def training_bags(
    model: DetectionModel, mapper: Mapper, items: Sequence[Item], seed: int, label: str
) -> Generator[Bag]:
    """One epoch of bags in random order, under a progress bar. Every process gets all of them."""
    jobs = (
        (items[index], image_seed)
        for index, image_seed in draws(len(items), seed, 1, range(len(items)), 0, 1)
    )
    with closing(track(load(mapper, jobs), label, len(items))) as samples:
        yield from map(model.bag, samples)


@torch.no_grad()
def prepare_head(cfg: CfgNode, model: DetectionModel, mapper: Mapper, items: Sequence[Item]) -> None:
    """Offer the head one epoch of the training images."""
    backbone_trains = any(parameter.requires_grad for parameter in model.backbone.parameters())
    if backbone_trains and isinstance(model.head, DenseDetector | MapContrast):
        raise InputError(
            f"the {cfg.WSOD.HEAD} head fits its class maps once, so the backbone must not train. "
            "Set MODEL.BACKBONE.NAME FrozenTimm, or raise MODEL.BACKBONE.FREEZE_AT"
        )
    with _seeded(cfg.SEED), closing(training_bags(model, mapper, items, cfg.SEED, "Preparing")) as bags:
        model.head.prepare(bags)


class _TrainingPass(nn.Module):
    """The forward pass that DistributedDataParallel wraps. It gives the seeds beside the losses."""

    def __init__(self, model: DetectionModel):
        super().__init__()
        self.model = model

    def forward(self, sample: Sample) -> tuple[Losses, Seeds | None]:
        output = self.model.run_head(sample)
        return output.losses, output.seeds and Seeds(*(tensor.detach() for tensor in output.seeds))


class Trainer:
    """Holds the optimizer and the stream of samples. Call `run_step` with each of `iterations`, in order.

    Args:
        cfg: gives the solver and the seed.
        model: is trained in place.
        mapper: makes the training samples.
        items: the training images.
        state: a checkpoint's to go on from, or empty.
        length: the run's iterations, with those that `state` has done.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: DetectionModel,
        mapper: Mapper,
        items: Sequence[Item],
        state: dict[str, Any],
        length: int,
    ):
        self.solver, self.seed, self.model = cfg.SOLVER, cfg.SEED, model.train()
        self.average, self.after_step = WeightAverage(cfg.SOLVER, model, length, state), AfterStep(model)
        self.optimizer = build_optimizer(cfg.SOLVER, model)
        # A weight that an iteration does not use gets zeros, the same after a resume and on any hardware.
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
        if state:
            self.optimizer.load_state_dict(state["optimizer"])
            self.after_step.load_state_dict(state["optimizer"].get("memories", {}))
        self.iterations = range(state.get("updates", 0), length)
        rank, world = comm.get_rank(), comm.get_world_size()
        self.images_per_step = cfg.SOLVER.IMS_PER_BATCH // world
        self.forward: Any = _TrainingPass(model)
        if world > 1:
            self.forward = DistributedDataParallel(
                self.forward,
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
                find_unused_parameters=True,
            )
        self.no_sync = self.forward.no_sync if world > 1 else nullcontext
        self.passes = Passes(overlap=world == 1 and is_light(model))
        order = draws(len(items), cfg.SEED, cfg.SOLVER.IMS_PER_BATCH, self.iterations, rank, world)
        self.samples = load(mapper, ((items[index], seed) for index, seed in order))

    def run_step(self, iteration: int) -> Step:
        lr = learning_rate(self.solver, iteration, self.iterations.stop)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["factor"]
        self.passes.call(partial(self.optimizer.zero_grad, set_to_none=False))
        image_losses, data_seconds = [], 0.0
        for remaining in reversed(range(self.images_per_step)):
            start = time.perf_counter()
            sample = next(self.samples)
            data_seconds += time.perf_counter() - start
            sample.iteration, sample.max_iter = iteration, self.iterations.stop
            with self.no_sync() if remaining else nullcontext():
                names, values, seeds = self.passes.run(partial(self._losses, sample))
            image_losses.append(ImageLosses(iteration, sample.file_name, names, values))
            self.after_step.collect(sample)
        self.passes.wait()
        self.passes.call(self.optimizer.step)
        with _seeded(int(np.random.default_rng([self.seed, 2, iteration]).integers(2**62))):
            self.after_step.finish(iteration, self.iterations.stop)
        self.average.update(iteration)
        return Step(image_losses, lr, data_seconds, sample, seeds)

    def _losses(self, sample: Sample) -> tuple[Tensor, tuple[list[str], Tensor, Seeds | None]]:
        """One image's part of the iteration's loss, and its losses' names, their values and its seeds."""
        with _seeded(sample.seed):
            losses, seeds = self.forward(sample)
        values = torch.stack(list(losses.values()))
        return values.sum() / self.images_per_step, (list(losses), values.detach(), seeds)

    def optimizer_state(self) -> dict[str, Any]:
        """A checkpoint's "optimizer", with the average and the memories: all that only a resume reads."""
        more = {"average": self.average.state_dict(), "memories": self.after_step.state_dict()}
        return self.optimizer.state_dict() | {key: state for key, state in more.items() if state}
