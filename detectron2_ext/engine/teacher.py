"""Pseudo boxes from the detections that a trained run, WSOD.TEACHER, has saved."""

import hashlib
import logging
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from yacs.config import CfgNode

from cpe_core.assignment import Seeds
from cpe_core.parts import PARTS

from ..config.unused import uses_masks
from ..data.dataset import Dataset
from ..data.load import find_dataset, load_dataset
from ..data.parsing import naming, read_json
from ..evaluation.evaluate import ABOUT, DETECTIONS
from ..evaluation.pseudo_boxes import pseudo_boxes
from ..evaluation.results_file import load_results
from ..runs import CONFIG, evaluation_folders
from ..utils.errors import InputError, join_truncated
from ..utils.files import without_home

logger = logging.getLogger(__name__)


def _teacher(cfg: CfgNode) -> Path:
    return Path(os.path.abspath(cfg.WSOD.TEACHER))


def check_teacher(cfg: CfgNode) -> None:
    """Refuse a WSOD.TEACHER that is missing, unused or about to be overwritten."""
    needed = getattr(PARTS.get(cfg.WSOD.HEAD), "needs_teacher", False)
    if needed and not (cfg.WSOD.TEACHER or uses_masks(cfg.WSOD)):
        raise InputError(
            f"the {cfg.WSOD.HEAD} head learns from a trained run: set WSOD.TEACHER to its folder"
        )
    if not cfg.WSOD.TEACHER:
        return
    if not needed:
        raise InputError(f"WSOD.TEACHER is set, but the {cfg.WSOD.HEAD} head does not learn from a teacher")
    run = _teacher(cfg)
    if not (run / CONFIG).is_file():
        raise InputError(f"{run}: not a run folder, since it has no {CONFIG} (WSOD.TEACHER)")
    if run.resolve() == Path(cfg.OUTPUT_DIR).resolve():
        raise InputError(f"{run} is both WSOD.TEACHER and OUTPUT_DIR. Choose another OUTPUT_DIR")


def read_pseudo_boxes(cfg: CfgNode, train: Sequence[tuple[Dataset, str]]) -> dict[str, Seeds]:
    """Each training image's pseudo boxes by its path, in original pixels and with the model's classes.

    It is empty without a teacher.
    """
    if not cfg.WSOD.TEACHER:
        return {}
    index = {name: i for i, name in enumerate(cfg.DATASETS.CLASSES)}
    chosen = {}
    for dataset, proposal_file in train:
        path, first = _find_detections(cfg, dataset, proposal_file)
        # The teacher may have seen more of the dataset's images than this run trains on.
        saved = load_results(path, load_dataset(dataset.name, boxes=False).first(first))
        count = len(dataset.records)
        saved = replace(saved, detections=saved.detections[:count], spare=saved.spare and saved.spare[:count])
        results = pseudo_boxes(dataset, saved)
        missed, never_boxed = [], {tag for record in dataset.records for tag in record.tags or ()}
        for record, detections in zip(dataset.records, results.detections, strict=True):
            if record.tags is None:
                continue
            names = [results.classes[c] for c in detections.classes]
            chosen[record.path] = Seeds(
                torch.tensor(detections.boxes, dtype=torch.float32),
                torch.tensor([index[name] for name in names], dtype=torch.int64),
                torch.tensor(detections.scores, dtype=torch.float32),
            )
            boxed = {tag for tag in record.tags if dataset.classes[tag] in names}
            never_boxed -= boxed
            if len(boxed) < len(record.tags):
                missed.append(record.name)
        if never_boxed:
            lacking = join_truncated(dataset.classes[tag] for tag in sorted(never_boxed))
            raise InputError(f"{path}: the teacher has no box for {lacking} in any image with that tag")
        if missed:
            logger.warning(f"{path}: the teacher has no box for a tag of {join_truncated(missed)}")
    return chosen


def _find_detections(cfg: CfgNode, dataset: Dataset, proposal_file: str) -> tuple[Path, int]:
    """The teacher's detections on all of `dataset`, and the DATASETS.TEST_IMAGES that made them."""
    run, spec = _teacher(cfg), find_dataset(dataset.name)
    for path in (folder / ABOUT for folder in evaluation_folders(run)):
        with naming(path):
            about = read_json(path)
            same = without_home(about["dataset"]) == without_home(spec)
            covers = same and not (about.get("excluded") or 0 < about["first"] < len(dataset.records))
        if covers and path.with_name(DETECTIONS).is_file():
            return path.with_name(DETECTIONS), about["first"]
    command = ["cpe", "train", "--config-file", str(run / CONFIG), "--eval-only", "DATASETS.TEST", spec]
    command += ["DATASETS.TEST_IMAGES", str(cfg.DATASETS.TRAIN_IMAGES)]
    command += ["DATASETS.PROPOSAL_FILES_TEST", proposal_file]
    raise InputError(
        f"{run} (WSOD.TEACHER) has no saved detections on the training images of {dataset.name}. "
        f"Make them with:\n{shlex.join(command)}"
    )


def fingerprint(boxes: dict[str, Seeds]) -> str:
    """Changes when a pseudo box does; "" without a teacher."""
    rows = sorted((seeds.boxes.tolist(), seeds.classes.tolist()) for seeds in boxes.values())
    return hashlib.sha256(repr(rows).encode()).hexdigest() if boxes else ""
