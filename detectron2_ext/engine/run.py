"""One process's whole job: check everything, train, evaluate. Local and cluster runs both come here."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import hooks
from detectron2.utils import comm

from .. import runs
from ..data.loader import Item
from ..utils.errors import InputError
from . import checkpoints, run_folder, schedule, splits, teacher
from .eval_sets import About, folder_names
from .evaluate import Scores, test
from .hooks import ReadLosses
from .inputs import LATEST, Checked, Mode, check_inputs, check_output, eval_folder
from .logs import log_file, log_hooks, start_logging
from .maps import cache_maps, check_disk
from .trainer import Trainer, check_processes, prepare_head

__all__ = ["Mode", "check_inputs", "run"]

logger = logging.getLogger(__name__)


def _in_first_process(action: Callable[[], object]) -> None:
    """The others wait for it, and fail with it."""
    failure = None
    if comm.is_main_process():
        try:
            action()
        except (InputError, OSError) as error:
            failure = error
    if failure := comm.all_gather(failure)[0]:
        raise failure


def run(
    cfg: CfgNode,
    mode: Mode,
    should_stop: Callable[[], bool] = lambda: False,
    on_start: Callable[[], None] = lambda: None,
) -> Scores:
    """Train, then test; the first process gets the scores.

    When `should_stop` turns true in any process, training saves and raises hooks.Stopped in all of them.
    The first process calls `on_start` once a resume would go on with this job and with no earlier one.
    """
    cfg, folder, backlog = cfg.clone(), Path(cfg.OUTPUT_DIR), start_logging()
    if not mode.eval_only:
        check_processes(cfg, comm.get_world_size())
    results = eval_folder(cfg, mode)
    with ExitStack() as lock:

        def claim() -> None:
            check_output(cfg, mode)
            # Another checkpoint can be evaluated while the run trains.
            lock.enter_context(runs.locked(folder if results == runs.EVAL else folder / results))
            if not mode.eval_only:
                runs.finish_promotion(folder)

        _in_first_process(claim)
        job = check_inputs(cfg, mode)
        _in_first_process(lambda: _check_room(cfg, job))
        if mode.overwrite and not mode.eval_only:
            _in_first_process(lambda: runs.discard_replacement(folder))
        with log_file(backlog, job.folder):
            logger.info(
                f"{len(job.model.classes)} classes; {comm.get_world_size()} x {job.model.device.type} "
                f"in {str(job.model.dtype).removeprefix('torch.')}; torch {torch.__version__}"
            )
            if job.folder != folder:
                logger.info(f"The run in {folder} stays until this one, in {job.folder}, is finished")
            train, tests = _with_proposals(job)
            items = splits.training_items(train, job.model.classes) if train else []
            fingerprints = _check_same_data(cfg, job, items) if train else {}
            uses = (train, [split for split, _ in tests])
            cache_maps(cfg, job.model, *([item for split in use for item in split.items()] for use in uses))
            if train:
                _start(cfg, job, mode, len(items), on_start)
                _train(cfg, job, items, tests, ReadLosses(fingerprints, should_stop), bar=mode.fit)
            scores = test(cfg, job.model, tests, job.folder / results)
        if job.folder != folder:
            _in_first_process(lambda: runs.promote_replacement(folder))
        return scores


def _check_room(cfg: CfgNode, job: Checked) -> None:
    train, tests = ([r for dataset, _ in use for r in dataset.records] for use in (job.train, job.test))
    check_disk(cfg, job.model, train, tests)
    if train:
        total = schedule.iterations(cfg.SOLVER, len(splits.tagged_digests(d for d, _ in job.train)))
        done = job.state.get("updates", 0)
        present = len(runs.checkpoints(job.folder)) if done else 0
        checkpoints.check_room(cfg, job.model, range(done, total), present)


def _with_proposals(job: Checked) -> tuple[list[splits.Split], list[tuple[splits.Split, About]]]:
    # Files first: a wrong one should not wait for a search.
    pairs = sorted(enumerate(job.train + job.test), key=lambda pair: not pair[1][1])
    ready = [split for _, split in sorted((i, splits.with_proposals(*pair)) for i, pair in pairs)]
    return ready[: len(job.train)], list(zip(ready[len(job.train) :], job.about, strict=True))


def _check_same_data(cfg: CfgNode, job: Checked, items: Sequence[Item]) -> dict[str, str]:
    """Refuse to go on with other data. Returns what the checkpoints record of it."""
    fingerprints = {
        "data": splits.fingerprint(items) + teacher.fingerprint(job.model.pseudo_boxes),
        "proposals": splits.proposal_fingerprint(items),
    }
    subjects = {"data": "images, their tags or their pseudo boxes", "proposals": "images' proposals"}
    for key, subject in subjects.items():
        if job.state.get(key, fingerprints[key]) != fingerprints[key]:
            raise InputError(
                f"the training {subject} have changed since {job.folder} was started. "
                + run_folder.START_AGAIN
            )
    schedule.check_not_past(cfg.SOLVER, len(items), job.folder, job.state.get("updates", 0))
    return fingerprints | {"images": " ".join(sorted(job.trained))}


def _start(cfg: CfgNode, job: Checked, mode: Mode, images: int, on_start: Callable[[], None]) -> None:
    """Ready the folder. From here on, `cfg` names the folder to work in and the run's exact length."""
    done, total = job.state.get("updates", 0), schedule.iterations(cfg.SOLVER, images)

    def prepare() -> None:
        runs.rewind(job.folder, done, total)
        runs.prune_checkpoints(job.folder, cfg.SOLVER.CHECKPOINTS_KEPT)
        if mode.fit:
            runs.keep_evaluations(job.folder, folder_names(cfg))
        run_folder.save_config(run_folder.portable(cfg), job.folder)
        on_start()

    comm.synchronize()  # every process has read the folder
    _in_first_process(prepare)
    cfg.OUTPUT_DIR, cfg.SOLVER.MAX_ITER = str(job.folder), total


def _train(
    cfg: CfgNode,
    job: Checked,
    items: Sequence[Item],
    tests: Sequence[tuple[splits.Split, About]],
    read_losses: ReadLosses,
    bar: bool,
) -> None:
    done = job.state.get("updates", 0)
    if done == cfg.SOLVER.MAX_ITER:
        return

    def test_now() -> None:
        if (trainer.iter + 1) % cfg.TEST.EVAL_PERIOD == 0 and trainer.iter + 1 < trainer.max_iter:
            for name, scores in test(cfg, job.model, tests, job.folder / LATEST).items():
                figures = {f"{name}/{key}": x for key, x in scores.items() if isinstance(x, float)}
                trainer.storage.put_scalars(**figures, smoothing_hint=False)

    if not (done or cfg.MODEL.WEIGHTS):
        prepare_head(cfg, job.model, items)
    trainer = Trainer(cfg, job.model, items, job.state)
    job.state.clear()
    trainer.register_hooks([hooks.IterationTimer(), read_losses])
    if cfg.TEST.EVAL_PERIOD:
        trainer.register_hooks([hooks.CallbackHook(after_step=lambda _: test_now())])
    if comm.is_main_process():
        trainer.register_hooks(log_hooks(cfg, bar))
    trainer.train(done, cfg.SOLVER.MAX_ITER)
    if comm.is_main_process():
        runs.drop_host_names(job.folder)
