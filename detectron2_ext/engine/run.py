"""One process's whole job: check everything, train, evaluate. Local and cluster runs both come here."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import hooks
from detectron2.utils import comm

from ..data.dataset import Dataset
from ..data.load import find_dataset
from ..errors import InputError
from ..modeling import WeakDetector, build_model
from ..modeling.pretrained import fetch_weights
from . import checkpoints, run_folder, splits, teacher
from .hooks import ReadLosses
from .logs import log_hooks, start_logging
from .maps import cache_maps
from .solver import updates_for
from .testing import Scores, test
from .trainer import Trainer, check_processes, prepare_head

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mode:
    """The command line's flags."""

    resume: bool = False
    overwrite: bool = False
    eval_only: bool = False
    bar: bool = False  # a progress bar in place of the lines of losses


@dataclass
class Checked:
    """A job's inputs, each found to be sound. Datasets come with their proposal file, or ""."""

    model: WeakDetector
    state: dict[str, Any]  # of the checkpoint to go on from, or empty
    train: list[tuple[Dataset, str]]
    test: list[tuple[Dataset, str]]


def check_inputs(cfg: CfgNode, mode: Mode) -> Checked:
    """Read the data and the weights, the quick checks first. It completes `cfg`, and writes no file."""
    train = [] if mode.eval_only and cfg.DATASETS.CLASSES else splits.read_datasets(cfg, "TRAIN")
    if train:
        splits.set_classes(cfg, [dataset for dataset, _ in train])
    tests = splits.read_datasets(cfg, "TEST")
    saved = checkpoints.in_folder(Path(cfg.OUTPUT_DIR))
    if mode.eval_only:
        train = []
        if not tests:
            raise InputError("DATASETS.TEST names no dataset")
        if not cfg.MODEL.WEIGHTS and not saved:
            raise InputError(f"{cfg.OUTPUT_DIR} has no checkpoint to evaluate: set MODEL.WEIGHTS")
        cfg.MODEL.WEIGHTS = cfg.MODEL.WEIGHTS or str(saved[-1])
    else:
        teacher.check_teacher(cfg)
        run_folder.check(cfg, mode.resume, mode.overwrite)
    for dataset, _ in tests:
        splits.check_for_testing(dataset, cfg.DATASETS.CLASSES)
    train, tests = (
        [(splits.inspected(dataset), file) for dataset, file in pairs] for pairs in (train, tests)
    )
    for dataset, _ in train:
        splits.check_for_training(dataset)

    model, state = build_model(cfg), {}
    if cfg.WSOD.TEACHER:
        model.pseudo_boxes = teacher.read_pseudo_boxes(cfg, train)
    if saved and mode.resume and not (mode.overwrite or mode.eval_only):
        state = checkpoints.load(saved[-1], model)
    elif cfg.MODEL.WEIGHTS:
        checkpoints.load(cfg.MODEL.WEIGHTS, model)
    elif path := fetch_weights(cfg):
        model.load_pretrained(path)
    return Checked(model, state, train, tests)


def pin_paths(cfg: CfgNode) -> CfgNode:
    """A copy whose datasets and files mean the same from any folder."""
    cfg = cfg.clone()
    for use in ("TRAIN", "TEST"):
        cfg.DATASETS[use] = tuple(find_dataset(str(spec)) for spec in cfg.DATASETS[use])
        key = f"PROPOSAL_FILES_{use}"
        cfg.DATASETS[key] = tuple(
            file and str(Path(file).expanduser().absolute()) for file in cfg.DATASETS[key]
        )
    return cfg


def run(cfg: CfgNode, mode: Mode, should_stop: Callable[[], bool] = lambda: False) -> Scores:
    """Train, then test; the first process gets the scores.

    When `should_stop` turns true in any process, training saves and raises hooks.Stopped in all of them.
    """
    cfg, folder = cfg.clone(), Path(cfg.OUTPUT_DIR)
    start_logging(folder)
    if not mode.eval_only:
        check_processes(cfg, comm.get_world_size())
    job = check_inputs(cfg, mode)
    logger.info(
        f"{len(job.model.classes)} classes; {comm.get_world_size()} x {job.model.device.type} "
        f"in {str(job.model.dtype).removeprefix('torch.')}; torch {torch.__version__}"
    )
    # Files first: a wrong one should not wait for a search.
    pairs = sorted(enumerate(job.train + job.test), key=lambda pair: not pair[1][1])
    ready = [split for _, split in sorted((i, splits.with_proposals(*pair)) for i, pair in pairs)]
    train, tests = ready[: len(job.train)], ready[len(job.train) :]
    cache_maps(cfg, job.model, *([item for split in use for item in split.items()] for use in (train, tests)))
    if not mode.eval_only:
        _train(cfg, job, train, tests, mode.bar, should_stop)
    weights = Path(cfg.MODEL.WEIGHTS)
    foreign = (
        mode.eval_only
        and run_folder.holds_run(folder)
        and weights.resolve() != (folder / checkpoints.FINAL).resolve()
    )
    return test(cfg, job.model, tests, folder / (f"eval_{weights.stem}" if foreign else "eval"))


def _train(
    cfg: CfgNode,
    job: Checked,
    train: Sequence[splits.Split],
    tests: Sequence[splits.Split],
    bar: bool,
    should_stop: Callable[[], bool],
) -> None:
    folder, items = Path(cfg.OUTPUT_DIR), splits.training_items(train, job.model.classes)
    data = splits.fingerprint(items) + teacher.fingerprint(job.model.pseudo_boxes)
    done, cfg.SOLVER.MAX_ITER = job.state.get("updates", 0), updates_for(cfg.SOLVER, len(items))
    if job.state.get("data", data) != data:
        raise InputError(
            f"the training images, their tags or their pseudo boxes have changed since {folder} was started. "
            "Choose another folder, or pass --overwrite to start again"
        )
    if done > cfg.SOLVER.MAX_ITER:
        raise InputError(
            f"{folder} has had {done} updates, more than SOLVER.MAX_ITER = {cfg.SOLVER.MAX_ITER}"
        )
    comm.synchronize()  # every process has read the folder
    if comm.is_main_process():
        saved = pin_paths(cfg)
        saved.MODEL.WEIGHTS = ""  # so that evaluating the folder's config takes its own checkpoint
        run_folder.start(saved, done)
    if done == cfg.SOLVER.MAX_ITER:
        return

    def test_now() -> None:
        if (trainer.iter + 1) % cfg.TEST.EVAL_PERIOD == 0 and trainer.iter + 1 < trainer.max_iter:
            for name, scores in test(cfg, job.model, tests, folder / "eval_latest").items():
                figures = {f"{name}/{key}": x for key, x in scores.items() if isinstance(x, float)}
                trainer.storage.put_scalars(**figures, smoothing_hint=False)

    if not (done or cfg.MODEL.WEIGHTS):
        prepare_head(cfg, job.model, items)
    trainer = Trainer(cfg, job.model, items, job.state)
    job.state.clear()
    trainer.register_hooks([hooks.IterationTimer(), ReadLosses(data, should_stop)])
    if cfg.TEST.EVAL_PERIOD:
        trainer.register_hooks([hooks.CallbackHook(after_step=lambda _: test_now())])
    if comm.is_main_process():
        trainer.register_hooks(log_hooks(cfg, bar))
    trainer.train(done, cfg.SOLVER.MAX_ITER)
