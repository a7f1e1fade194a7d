"""The training step. An update is SOLVER.IMS_PER_BATCH images on any number of processes."""

import copy
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..data.loader import Item, draws, load
from ..data.mapper import Mapper
from ..modeling import WeakDetector
from ..utils.errors import InputError
from ..utils.progress import track
from .solver import build_optimizer, learning_rate


class Logged(NamedTuple):
    """One image's losses, still on the device."""

    update: int
    file_name: str
    names: list[str]
    values: Tensor


def check_processes(cfg: CfgNode, world: int) -> None:
    if cfg.SOLVER.IMS_PER_BATCH % world:
        raise InputError(
            f"{world} processes cannot share SOLVER.IMS_PER_BATCH = {cfg.SOLVER.IMS_PER_BATCH} evenly"
        )


@torch.no_grad()
def prepare_head(cfg: CfgNode, model: WeakDetector, items: Sequence[Item]) -> None:
    """Offer the head one pass over the training images."""
    jobs = ((items[index], draw) for index, draw in draws(len(items), cfg.SEED, 1, range(len(items)), 0, 1))
    samples = track(load(Mapper(cfg, model, training=True), jobs), "Preparing", len(items))
    torch.manual_seed(cfg.SEED)
    with closing(samples):
        model.head.prepare(map(model.bag, samples))


class Trainer(TrainerBase):
    def __init__(self, cfg: CfgNode, model: WeakDetector, items: Sequence[Item], state: dict[str, Any]):
        """`state` is a checkpoint's to go on from, or empty."""
        super().__init__()
        self.cfg, self.model = cfg, model.train()
        self.optimizer = build_optimizer(cfg.SOLVER, model)
        # A weight that an update does not use gets zeros, the same after a resume and on any hardware.
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
        if state:
            self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))  # a copy lets go of the file
        self.updates = range(state.get("updates", 0), cfg.SOLVER.MAX_ITER)
        rank, world = comm.get_rank(), comm.get_world_size()
        self.images_per_step = cfg.SOLVER.IMS_PER_BATCH // world
        self.parallel = (
            DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True, find_unused_parameters=True
            )
            if world > 1
            else None
        )
        order = draws(len(items), cfg.SEED, cfg.SOLVER.IMS_PER_BATCH, self.updates, rank, world)
        jobs = ((items[index], draw) for index, draw in order)
        self.samples = load(Mapper(cfg, model, training=True), jobs)
        self.unread: list[Logged] = []  # hooks.ReadLosses empties this

    def run_step(self) -> None:
        rate = learning_rate(self.cfg.SOLVER, self.iter)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        self.optimizer.zero_grad(set_to_none=False)
        waited = 0.0
        for left in reversed(range(self.images_per_step)):
            start = time.perf_counter()
            self.sample = next(self.samples)
            waited += time.perf_counter() - start
            torch.manual_seed(self.sample["draw"])  # so there is no random state to save or to share
            with self.parallel.no_sync() if self.parallel and left else nullcontext():
                losses = (self.parallel or self.model)([self.sample])
                values = torch.stack(list(losses.values()))
                (values.sum() / self.images_per_step).backward()
            self.unread.append(Logged(self.iter, self.sample["file_name"], list(losses), values.detach()))
        self.optimizer.step()
        self.storage.put_scalars(lr=rate, data_time=waited, smoothing_hint=False)
