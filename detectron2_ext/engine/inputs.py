"""Everything that a job checks before it does any work."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cpe_core.assignment import Seeds
from cpe_core.models.detector import DetectionModel

from .. import runs
from ..builders.pretrained import fetch_weights, load_pretrained
from ..config.unused import uses_masks
from ..data.box_matching import read_boxed_images, with_drawn_tags
from ..data.dataset import Dataset
from ..data.drawn_boxes import BoxedImage
from ..data.load import find_dataset
from ..utils.errors import InputError
from . import checkpoints, eval_sets, run_folder, schedule, splits, teacher
from .build import build_model
from .mask_source import check_mask_weights

LATEST = f"{runs.EVAL}_latest"  # for TEST.EVAL_PERIOD


@dataclass(frozen=True)
class Mode:
    """The command line's flags."""

    resume: bool = False
    overwrite: bool = False
    eval_only: bool = False
    # `cpe fit`: DATASETS.TEST is the training set and then validation sets, and no other evaluation is kept.
    # A progress bar takes the place of the lines of losses.
    fit: bool = False
    max_iter_alone: bool = False  # SOLVER.MAX_ITER was given without SOLVER.EPOCHS, so it means the length


@dataclass
class Checked:
    """A job's inputs, each found to be sound. Datasets come with their proposal file, or ""."""

    cfg: CfgNode  # a frozen copy, with the classes filled in
    model: DetectionModel
    state: dict[str, Any]  # of the checkpoint to go on from, or empty
    train: list[tuple[Dataset, str]]
    test: list[tuple[Dataset, str]]
    about: list[eval_sets.About]  # one for each of `test`
    trained: set[str]  # the digests of the images that the weights have been or will be trained on
    folder: Path  # to work in: OUTPUT_DIR, or its subfolder for a run that is to replace it
    pseudo_boxes: dict[str, Seeds]  # by Record.path, for a head that needs a teacher
    boxed: list[BoxedImage]  # from DATASETS.BOXES


def weights_to_evaluate(cfg: CfgNode, mode: Mode) -> Path | None:
    """For --eval-only: MODEL.WEIGHTS, or else the last checkpoint in OUTPUT_DIR. None for training."""
    if not mode.eval_only:
        return None
    if not cfg.DATASETS.TEST:
        raise InputError("DATASETS.TEST names no dataset")
    if cfg.MODEL.WEIGHTS:
        return Path(cfg.MODEL.WEIGHTS)
    if not (saved := runs.checkpoints(Path(cfg.OUTPUT_DIR))):
        raise InputError(f"{Path(cfg.OUTPUT_DIR)} has no checkpoint to evaluate: set MODEL.WEIGHTS")
    return saved[-1]


def eval_folder(cfg: CfgNode, weights: Path | None) -> str:
    """eval for a run's final checkpoint, and eval_NAME for other `weights` that are only to be evaluated."""
    folder = Path(cfg.OUTPUT_DIR)
    if weights and runs.holds_run(folder) and weights.resolve() != (folder / runs.FINAL).resolve():
        return f"{runs.EVAL}_{weights.stem}"
    return runs.EVAL


def check_output(cfg: CfgNode, mode: Mode, evaluated: Path | None) -> None:
    """Refuse a job that would replace a file that is not ours."""
    folder, names = Path(cfg.OUTPUT_DIR), eval_sets.folder_names(cfg)
    if not mode.eval_only:
        run_folder.check_files(cfg)
        if cfg.TEST.EVAL_PERIOD:
            runs.check_for_evaluation(folder, LATEST, names)
    runs.check_for_evaluation(folder, eval_folder(cfg, evaluated), names)
    if mode.fit:
        runs.check_report(folder)


def check_inputs(cfg: CfgNode, mode: Mode, evaluated: Path | None = None) -> Checked:
    """Read the data and the weights, the quick checks first. It writes no file.

    `evaluated` is the result of `weights_to_evaluate`, if the caller has it already.
    """
    cfg, folder = cfg.clone(), Path(cfg.OUTPUT_DIR)
    cfg.defrost()
    evaluated = evaluated or weights_to_evaluate(cfg, mode)
    check_output(cfg, mode, evaluated)
    train = [] if mode.eval_only and cfg.DATASETS.CLASSES else splits.read_training_sets(cfg)
    if train:
        splits.set_classes(cfg, [dataset for dataset, _ in train])
    saved = []
    if evaluated:
        train = []
        run_folder.keep_reading(cfg, evaluated.parent)
    else:
        teacher.check_teacher(cfg)
        folder = run_folder.check(cfg, mode.resume, mode.overwrite)
        if saved := [] if mode.overwrite else runs.checkpoints(folder):
            run_folder.keep_reading(cfg, folder)
    cfg.freeze()

    train = [(splits.inspected(cfg, dataset), file) for dataset, file in train]
    for dataset, _ in train:
        splits.check_for_training(dataset)
    tests = eval_sets.read_eval_sets(cfg, mode.fit)
    boxed = _read_boxes(cfg, train, tests)
    train = [(with_drawn_tags(dataset, boxed), file) for dataset, file in train]
    datasets = [dataset for dataset, _ in train]
    if train:
        images = len(splits.tagged_digests(datasets))
        schedule.check_length(cfg.SOLVER, images, folder if saved else None, mode.max_iter_alone)

    model, loaded = build_model(cfg), {}
    pseudo_boxes = teacher.read_pseudo_boxes(cfg, train)
    if weights := saved[-1] if saved else evaluated or cfg.MODEL.WEIGHTS:
        loaded = checkpoints.load(weights, model, with_optimizer=bool(saved))
    elif path := fetch_weights(cfg):
        load_pretrained(model, path)
    drawn = {image.digest for image in boxed}
    unboxed = any(record.tags and record.digest not in drawn for x in datasets for record in x.records)
    if unboxed and not saved and uses_masks(cfg.WSOD):
        check_mask_weights(cfg)

    if mode.eval_only and "images" not in loaded:  # older checkpoints do not list them
        with suppress(InputError):  # a run can be evaluated after its training data has gone
            datasets = [splits.inspected(cfg, dataset) for dataset, _ in splits.read_training_sets(cfg)]
    trained = {*splits.tagged_digests(datasets), *loaded.get("images", "").split()}
    job = Checked(cfg, model, loaded if saved else {}, train, [], [], trained, folder, pseudo_boxes, boxed)
    for i, (dataset, file, about) in enumerate(tests):
        scored = eval_sets.hold_out(cfg, dataset, about, trained) if mode.fit and i else dataset
        eval_sets.describe(scored, about, trained or None, datasets)
        job.test.append((scored, file))
        job.about.append(about)
    return job


def _read_boxes(
    cfg: CfgNode, train: Sequence[tuple[Dataset, str]], tests: Sequence[tuple[Dataset, str, eval_sets.About]]
) -> list[BoxedImage]:
    """The images of DATASETS.BOXES. This is the only way in which a drawn box reaches training."""
    if not (train and cfg.DATASETS.BOXES):
        return []
    if not uses_masks(cfg.WSOD):
        raise InputError(
            "only the default recipe learns from --boxes (DATASETS.BOXES): it takes the DenseDetector head, "
            "and no WSOD.TEACHER"
        )
    training_sets = {find_dataset(dataset.name) for dataset, _ in train}
    validation = [x for x, _, _ in tests if find_dataset(x.name) not in training_sets]
    return read_boxed_images(
        cfg.DATASETS.BOXES,
        cfg.DATASETS.CLASSES,
        [record for dataset, _ in train for record in dataset.records],
        [record for dataset in validation for record in dataset.records],
    )
