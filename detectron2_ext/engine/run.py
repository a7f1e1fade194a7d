"""One process's whole job: check everything, train, evaluate. Local and cluster runs both come here."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from yacs.config import CfgNode

from .. import runs
from ..config.unused import uses_masks
from . import checkpoints, comm, schedule, splits, training_job
from .eval_sets import About
from .evaluate import Scores, test
from .inputs import Checked, Mode, check_inputs, check_output, eval_folder, weights_to_evaluate
from .logs import log_file, start_logging
from .precompute import check_disk, fill_caches
from .trainer import check_processes

__all__ = ["Mode", "check_inputs", "run"]

logger = logging.getLogger(__name__)


def run(
    cfg: CfgNode,
    mode: Mode,
    should_stop: Callable[[], bool] = lambda: False,
    on_start: Callable[[], None] = lambda: None,
) -> Scores:
    """Train, then test; the first process gets the scores.

    When `should_stop` turns true in any process, training saves and raises Stopped in all of them.
    The first process calls `on_start` once a resume would go on with this job and with no earlier one.
    """
    folder, backlog = Path(cfg.OUTPUT_DIR), start_logging()
    if not mode.eval_only:
        check_processes(cfg, comm.get_world_size())
    evaluated = weights_to_evaluate(cfg, mode)
    results = eval_folder(cfg, evaluated)
    with ExitStack() as lock:

        def claim() -> None:
            check_output(cfg, mode, evaluated)
            # Another checkpoint can be evaluated while the run trains.
            lock.enter_context(runs.locked(folder if results == runs.EVAL else folder / results))
            if not mode.eval_only:
                runs.finish_promotion(folder)

        comm.in_first_process(claim)
        job = check_inputs(cfg, mode, evaluated)
        comm.in_first_process(lambda: _check_room(job))
        if mode.overwrite and not mode.eval_only:
            comm.in_first_process(lambda: runs.discard_replacement(folder))
        with log_file(backlog, job.folder):
            logger.info(
                f"{len(job.model.classes)} classes; {comm.get_world_size()} x {job.model.device.type} "
                f"in {str(job.model.dtype).removeprefix('torch.')}; torch {torch.__version__}"
            )
            if job.folder != folder:
                logger.info(f"The run in {folder} stays until this one, in {job.folder}, is finished")
            train, tests = _with_proposals(job)
            items = splits.training_items(train, job.model.classes) if train else []
            fingerprints = training_job.check_same_data(job, items) if train else {}
            test_items = [item for split, _ in tests for item in split.items()]
            # A run on masks chooses the size of its test images as it trains.
            size_is_open = train and uses_masks(cfg.WSOD)
            train_items = [item for split in train for item in split.items()]
            caches = fill_caches(job.cfg, job.model, train_items, () if size_is_open else test_items)
            if train:
                training_job.start(job, mode, len(items), on_start)
                training_job.train(job, mode, items, caches, tests, fingerprints, should_stop)
            if size_is_open:
                caches = fill_caches(job.cfg, job.model, (), test_items)
            scores = test(job.cfg, job.model, caches, tests, job.folder / results)
        if job.folder != folder:
            comm.in_first_process(lambda: runs.promote_replacement(folder))
        return scores


def _check_room(job: Checked) -> None:
    cfg = job.cfg
    train, tests = ([r for dataset, _ in use for r in dataset.records] for use in (job.train, job.test))
    check_disk(cfg, job.model, train, tests)
    if train:
        total = schedule.iterations(cfg.SOLVER, len(splits.tagged_digests(d for d, _ in job.train)))
        done = job.state.get("updates", 0)
        present = len(runs.checkpoints(job.folder)) if done else 0
        checkpoints.check_room(cfg, job.model, range(done, total), present)


def _with_proposals(job: Checked) -> tuple[list[splits.Split], list[tuple[splits.Split, About]]]:
    sets = job.train + job.test
    ready = [splits.Split(dataset, None) for dataset, _ in sets]
    if job.model.head.needs_proposals:
        # Files first: a wrong one should not wait for a search.
        for i, (dataset, file) in sorted(enumerate(sets), key=lambda pair: not pair[1][1]):
            ready[i] = splits.with_proposals(dataset, file)
    return ready[: len(job.train)], list(zip(ready[len(job.train) :], job.about, strict=True))
