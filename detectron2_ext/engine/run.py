"""One process's whole job: check everything, train, evaluate. Local and cluster runs both come here."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from yacs.config import CfgNode

from .. import runs
from ..config.unused import uses_masks
from ..utils.errors import InputError
from . import checkpoints, comm, mask_teacher, run_folder, schedule, splits, teacher
from .eval_sets import About, folder_names
from .evaluate import Scores, test
from .feature_cache import Caches
from .inputs import LATEST, Checked, Mode, check_inputs, check_output, eval_folder, weights_to_evaluate
from .loader import Item
from .logs import log_file, start_logging
from .mapper import Mapper
from .precompute import check_disk, fill_caches
from .train_loop import TrainLoop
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

        _in_first_process(claim)
        job = check_inputs(cfg, mode, evaluated)
        _in_first_process(lambda: _check_room(job))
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
            fingerprints = _check_same_data(job, items) if train else {}
            test_items = [item for split, _ in tests for item in split.items()]
            caches = fill_caches(
                job.cfg, job.model, [x for split in train for x in split.items()], test_items
            )
            if train:
                _start(job, mode, len(items), on_start)
                mapper, rows = _prepare(job, items, caches)
                if rows and not job.state and mask_teacher.needs_zoom(job.cfg, job.model, rows, items):
                    _zoom_in(job)
                    caches = fill_caches(job.cfg, job.model, items, test_items)
                    mapper, rows = _prepare(job, items, caches)
                recorded = fingerprints | ({"pseudo_boxes": rows} if rows else {})
                _train(job, mapper, items, tests, recorded, should_stop, progress_bar=mode.fit)
            scores = test(job.cfg, job.model, caches, tests, job.folder / results)
        if job.folder != folder:
            _in_first_process(lambda: runs.promote_replacement(folder))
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


def _check_same_data(job: Checked, items: Sequence[Item]) -> dict[str, str]:
    """Refuse to go on with other data. Returns what the checkpoints record of it."""
    fingerprints = {
        "data": splits.fingerprint(items) + teacher.fingerprint(job.pseudo_boxes),
        "proposals": splits.proposal_fingerprint(items),
    }
    subjects = {"data": "images, their tags or their pseudo boxes", "proposals": "images' proposals"}
    for key, subject in subjects.items():
        if job.state.get(key, fingerprints[key]) != fingerprints[key]:
            raise InputError(
                f"the training {subject} have changed since {job.folder} was started. "
                + run_folder.START_AGAIN
            )
    schedule.check_not_past(job.cfg.SOLVER, len(items), job.folder, job.state.get("updates", 0))
    return fingerprints | {"images": " ".join(sorted(job.trained))}


def _start(job: Checked, mode: Mode, images: int, on_start: Callable[[], None]) -> None:
    """Ready the folder for training."""
    cfg = job.cfg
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


def _prepare(job: Checked, items: Sequence[Item], caches: Caches) -> tuple[Mapper, mask_teacher.Rows]:
    """The training mapper, and the pseudo boxes from masks if the run uses them. A new head is prepared."""
    cfg, model = job.cfg, job.model
    mapper = Mapper(cfg, model, training=True, caches=caches, pseudo_boxes=job.pseudo_boxes)
    if job.state:  # checkpoints keep the boxes, so a resumed run needs no SAM
        return mapper, job.state.get("pseudo_boxes", {})
    if not cfg.MODEL.WEIGHTS:
        prepare_head(cfg, model, mapper, items)
    return mapper, mask_teacher.pseudo_box_rows(cfg, model, mapper, items) if uses_masks(cfg.WSOD) else {}


def _zoom_in(job: Checked) -> None:
    logger.info(
        "The objects are tiny at this size, so the images are read again at twice the size. That takes about "
        "six times as long; MODEL.MASKS.AUTO_ZOOM False does without it"
    )
    job.cfg.defrost()
    job.cfg.INPUT.ZOOM = 2
    job.cfg.freeze()
    _in_first_process(lambda: run_folder.save_config(run_folder.portable(job.cfg), job.folder))


def _train(
    job: Checked,
    mapper: Mapper,
    items: Sequence[Item],
    tests: Sequence[tuple[splits.Split, About]],
    recorded: dict[str, Any],
    should_stop: Callable[[], bool],
    progress_bar: bool,
) -> None:
    cfg, model, length = job.cfg, job.model, schedule.iterations(job.cfg.SOLVER, len(items))
    if job.state.get("updates", 0) == length:
        return
    if rows := recorded.get("pseudo_boxes"):
        mapper.pseudo_boxes = mask_teacher.as_seeds(rows, items)
        items = mask_teacher.balanced([items[index] for index in rows])
    trainer = Trainer(cfg, model, mapper, items, job.state, length)
    job.state.clear()  # frees the checkpoint's copy of the optimizer
    evaluate = partial(test, cfg, model, mapper.caches, tests, job.folder / LATEST)
    TrainLoop(cfg, trainer, job.folder, recorded, evaluate, should_stop, progress_bar).run()
