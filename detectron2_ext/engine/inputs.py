"""Everything that a job checks before it does any work."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .. import runs
from ..data.dataset import Dataset
from ..modeling import WeakDetector, build_model
from ..modeling.pretrained import fetch_weights
from ..utils.errors import InputError
from . import checkpoints, eval_sets, run_folder, schedule, splits, teacher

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

    model: WeakDetector
    state: dict[str, Any]  # of the checkpoint to go on from, or empty
    train: list[tuple[Dataset, str]]
    test: list[tuple[Dataset, str]]
    about: list[eval_sets.About]  # one for each of `test`
    trained: set[str]  # the digests of the images that the weights have been or will be trained on
    folder: Path  # to work in: OUTPUT_DIR, or its subfolder for a run that is to replace it


def eval_folder(cfg: CfgNode, mode: Mode) -> str:
    """eval for a run's final checkpoint, and eval_NAME for any other. It sets --eval-only's MODEL.WEIGHTS."""
    if not mode.eval_only:
        return runs.EVAL
    folder = Path(cfg.OUTPUT_DIR)
    if not cfg.DATASETS.TEST:
        raise InputError("DATASETS.TEST names no dataset")
    if not cfg.MODEL.WEIGHTS and not runs.checkpoints(folder):
        raise InputError(f"{folder} has no checkpoint to evaluate: set MODEL.WEIGHTS")
    cfg.MODEL.WEIGHTS = cfg.MODEL.WEIGHTS or str(runs.checkpoints(folder)[-1])
    weights = Path(cfg.MODEL.WEIGHTS)
    other = runs.holds_run(folder) and weights.resolve() != (folder / runs.FINAL).resolve()
    return f"{runs.EVAL}_{weights.stem}" if other else runs.EVAL


def check_output(cfg: CfgNode, mode: Mode) -> None:
    """Refuse a job that would replace a file that is not ours."""
    folder, names = Path(cfg.OUTPUT_DIR), eval_sets.folder_names(cfg)
    if not mode.eval_only:
        run_folder.check_files(cfg)
        if cfg.TEST.EVAL_PERIOD:
            runs.check_for_evaluation(folder, LATEST, names)
    runs.check_for_evaluation(folder, eval_folder(cfg, mode), names)
    if mode.fit:
        runs.check_report(folder)


def check_inputs(cfg: CfgNode, mode: Mode) -> Checked:
    """Read the data and the weights, the quick checks first. It completes `cfg`, and writes no file."""
    folder = Path(cfg.OUTPUT_DIR)
    check_output(cfg, mode)
    train = [] if mode.eval_only and cfg.DATASETS.CLASSES else splits.read_training_sets(cfg)
    if train:
        splits.set_classes(cfg, [dataset for dataset, _ in train])
    saved = []
    if mode.eval_only:
        train = []
        run_folder.keep_stretch(cfg, Path(cfg.MODEL.WEIGHTS).parent)
    else:
        teacher.check_teacher(cfg)
        folder = run_folder.check(cfg, mode.resume, mode.overwrite)
        if saved := [] if mode.overwrite else runs.checkpoints(folder):
            run_folder.keep_stretch(cfg, folder)
    train = [(splits.inspected(cfg, dataset), file) for dataset, file in train]
    for dataset, _ in train:
        splits.check_for_training(dataset)
    tests = eval_sets.read_eval_sets(cfg, mode.fit)
    datasets = [dataset for dataset, _ in train]
    if train:
        images = len(splits.tagged_digests(datasets))
        schedule.check_length(cfg.SOLVER, images, folder if saved else None, mode.max_iter_alone)

    model, loaded = build_model(cfg), {}
    if cfg.WSOD.TEACHER:
        model.pseudo_boxes = teacher.read_pseudo_boxes(cfg, train)
    if weights := saved[-1] if saved else cfg.MODEL.WEIGHTS:
        loaded = checkpoints.load(weights, model)
    elif path := fetch_weights(cfg):
        model.load_pretrained(path)

    if mode.eval_only and "images" not in loaded:  # older checkpoints do not list them
        with suppress(InputError):  # a run can be evaluated after its training data has gone
            datasets = [splits.inspected(cfg, dataset) for dataset, _ in splits.read_training_sets(cfg)]
    trained = {*splits.tagged_digests(datasets), *loaded.get("images", "").split()}
    job = Checked(model, loaded if saved else {}, train, [], [], trained, folder)
    for i, (dataset, file, about) in enumerate(tests):
        scored = eval_sets.hold_out(cfg, dataset, about, trained) if mode.fit and i else dataset
        eval_sets.describe(scored, about, trained or None, datasets)
        job.test.append((scored, file))
        job.about.append(about)
    return job
