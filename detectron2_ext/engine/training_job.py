"""A job's training: ready the folder and the head, find the pseudo boxes, train, and choose the test size."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from yacs.config import CfgNode

from .. import runs
from ..config.defaults import set_key
from ..config.unused import uses_masks
from ..data.drawn_boxes import fingerprint, store_drawn_boxes
from ..utils.errors import InputError
from . import comm, mask_teacher, run_folder, schedule, splits, teacher
from .eval_sets import About, folder_names
from .evaluate import test
from .feature_cache import Caches
from .input_size import prediction_side
from .inputs import LATEST, Checked, Mode
from .loader import Item
from .mapper import Mapper
from .precompute import fill_caches
from .sampling import balanced
from .tag_check import check_tags
from .train_loop import TrainLoop
from .trainer import Trainer, prepare_head
from .training_size import needs_zoom, training_sides
from .weight_average import check_average

logger = logging.getLogger(__name__)


def check_same_data(job: Checked, items: Sequence[Item]) -> dict[str, str]:
    """Refuse to go on with other data. Returns what the checkpoints record of it."""
    if job.state and job.state.get("drawn", "") != fingerprint(job.boxed):
        earlier = runs.settings(job.folder).get("DATASETS.BOXES")
        how = (
            f"with --boxes {earlier}, and goes on only with the same boxes" if earlier else "without --boxes"
        )
        raise InputError(f"{job.folder} was started {how}. {run_folder.START_AGAIN}")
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
    check_average(job.cfg.SOLVER, schedule.iterations(job.cfg.SOLVER, len(items)), job.state)
    drawn = {"drawn": fingerprint(job.boxed)} if job.boxed else {}
    return fingerprints | drawn | {"images": " ".join(sorted(job.trained))}


def start(job: Checked, mode: Mode, images: int, on_start: Callable[[], None]) -> None:
    """Ready the folder for training."""
    cfg = job.cfg
    done, total = job.state.get("updates", 0), schedule.iterations(cfg.SOLVER, images)

    def prepare() -> None:
        runs.rewind(job.folder, done, total)
        runs.prune_checkpoints(job.folder, cfg.SOLVER.CHECKPOINTS_KEPT)
        if mode.fit:
            runs.keep_evaluations(job.folder, folder_names(cfg))
        run_folder.save_config(run_folder.portable(cfg), job.folder)
        if job.boxed:
            store_drawn_boxes(job.folder, job.boxed)
        on_start()

    comm.synchronize()  # every process has read the folder
    comm.in_first_process(prepare)
    if job.boxed:
        count = sum(len(image.boxes) for image in job.boxed)
        logger.info(f"Training on {count} drawn boxes in {len(job.boxed)} images, and on the others' tags")


def train(
    job: Checked,
    mode: Mode,
    items: Sequence[Item],
    caches: Caches,
    tests: Sequence[tuple[splits.Split, About]],
    recorded: dict[str, Any],
    should_stop: Callable[[], bool],
) -> None:
    """Bring the model to the end of its schedule. The run's choices of size are made in `job.cfg`."""
    model, resumed = job.model, bool(job.state)
    mapper, rows = _prepare(job, items, caches)
    if rows and not resumed and needs_zoom(job.cfg, model.stride, rows, items):
        logger.info(
            "The objects are tiny at this size, so the images are read again at twice the size. That takes "
            "about six times as long; MODEL.MASKS.AUTO_ZOOM False does without it"
        )
        _change(job, "INPUT.ZOOM", 2)
        mapper, rows = _prepare(job, items, fill_caches(job.cfg, model, items, ()))
    full_size, cfg, epoch = mapper, job.cfg, items
    if rows:
        recorded = recorded | {"pseudo_boxes": rows}
        cfg = _changed(cfg, "INPUT.SIDES_TRAIN", training_sides(cfg, model.stride, rows, items))
        epoch = [items[index] for index in rows]
        mapper = Mapper(
            cfg, model, True, fill_caches(cfg, model, epoch, ()), mask_teacher.as_seeds(rows, items)
        )
        mapper.kept_views, mapper.kept_bytes = full_size.kept_views, full_size.kept_bytes
        digests = {image.digest for image in job.boxed}
        mapper.fully_boxed = {item.record.path for item in epoch if item.record.digest in digests}

    length = schedule.iterations(cfg.SOLVER, len(items))
    if job.state.get("updates", 0) < length:
        trainer = Trainer(
            cfg, model, mapper, balanced(epoch, mapper.fully_boxed) if rows else epoch, job.state, length
        )
        job.state.clear()  # frees the checkpoint's copy of the optimizer
        evaluate = partial(test, cfg, model, mapper.caches, tests, job.folder / LATEST)
        TrainLoop(cfg, trainer, job.folder, recorded, evaluate, should_stop, mode.fit).run()
    if mode.fit:
        check_tags(job.cfg, model, full_size, items, job.folder)
    # A run with drawn boxes keeps the full side, for accuracy.
    *smaller, full_side = sorted(cfg.INPUT.SIDES_TRAIN)
    if cfg.TEST.AUTO_SIDE and not job.boxed and smaller and list(cfg.INPUT.SIDES_TEST) == [full_side]:
        side = prediction_side(cfg, model, mapper.caches, epoch)
        logger.info(f"The run predicts at a longest side of {side} pixels")
        _change(job, "INPUT.SIDES_TEST", (side,))


def _prepare(job: Checked, items: Sequence[Item], caches: Caches) -> tuple[Mapper, mask_teacher.Rows]:
    """The training mapper, and the pseudo boxes from masks if the run uses them. A new head is prepared."""
    cfg, model = job.cfg, job.model
    mapper = Mapper(cfg, model, training=True, caches=caches, pseudo_boxes=job.pseudo_boxes)
    if job.state:  # checkpoints keep the boxes, so a resumed run needs no SAM
        return mapper, job.state.get("pseudo_boxes", {})
    if not cfg.MODEL.WEIGHTS:
        prepare_head(cfg, model, mapper, items)
    if not uses_masks(cfg.WSOD):
        return mapper, {}
    return mapper, mask_teacher.pseudo_box_rows(cfg, model, mapper, items, job.boxed)


def _changed(cfg: CfgNode, key: str, value: object) -> CfgNode:
    cfg = cfg.clone()
    cfg.defrost()
    set_key(cfg, key, value)
    cfg.freeze()
    return cfg


def _change(job: Checked, key: str, value: object) -> None:
    """Change a key for the rest of the job, and in the run's folder."""
    job.cfg = _changed(job.cfg, key, value)
    comm.in_first_process(lambda: run_folder.save_config(run_folder.portable(job.cfg), job.folder))
