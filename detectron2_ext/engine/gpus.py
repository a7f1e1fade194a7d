"""Giving each process of a job a GPU of its own, or failing: a job must not hold GPUs and leave them idle."""

import os

import torch
from yacs.config import CfgNode

from ..builders.hardware import gpu_problem
from ..utils.errors import InputError
from . import comm

SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
ON_CPU = "To run on the CPU, set MODEL.DEVICE cpu"


def check_device(cfg: CfgNode, processes: int) -> None:
    """Refuse a MODEL.DEVICE that puts all `processes` of a machine on one card."""
    if processes > 1 and cfg.MODEL.DEVICE not in ("auto", "cuda", "cpu"):
        raise InputError(
            f"MODEL.DEVICE {cfg.MODEL.DEVICE} would put {processes} processes on one GPU. "
            "Set it to cuda, and choose the cards with CUDA_VISIBLE_DEVICES"
        )


def needs_gpu(cfg: CfgNode, world: int) -> bool:
    """With MODEL.DEVICE auto, several processes or GPUs from SLURM count as asking for GPUs."""
    if cfg.MODEL.DEVICE == "auto":
        return world > 1 or any(map(os.environ.get, SLURM_GPUS))
    return cfg.MODEL.DEVICE.startswith("cuda")


def take_gpu(cfg: CfgNode, local_rank: int) -> None:
    """Make this process's card the current one. SLURM may show each task only its own."""
    index = cfg.MODEL.DEVICE.partition(":")[2] or local_rank % max(torch.cuda.device_count(), 1)
    if problem := gpu_problem(f"cuda:{index}"):
        raise InputError(f"this job is to run on GPUs, but {problem}. {ON_CPU}")
    torch.cuda.set_device(int(index))


def check_one_card_each() -> None:
    cards = comm.all_gather(str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid))
    if len(set(cards)) < len(cards):
        raise InputError(
            f"{len(cards)} processes have {len(set(cards))} GPU(s) between them, and each needs its own. "
            "Lower --num-gpus, or ask for more GPUs"
        )
