"""Evaluating a model on a run's test datasets."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cpe_core.models.detector import DetectionModel

from .. import runs
from ..data.dataset import Dataset
from ..data.load import find_dataset
from ..evaluation.analysis import analyse
from ..evaluation.detections import Results
from ..evaluation.evaluate import ABOUT, ANALYSIS, evaluate
from ..evaluation.score import format_scores
from ..evaluation.thresholds import store_thresholds
from ..utils.files import without_home, write_text
from . import comm
from .eval_sets import About, folder_names
from .feature_cache import Caches
from .inference import detect
from .mapper import Mapper
from .splits import Split

logger = logging.getLogger(__name__)

type Scores = dict[str, dict[str, Any]]  # by the name of each dataset's folder


def test(
    cfg: CfgNode, model: DetectionModel, caches: Caches, sets: Sequence[tuple[Split, About]], folder: Path
) -> Scores:
    """Detect and score. Each dataset gets a subfolder, where dataset.json says what was scored.

    The thresholds of confident boxes come from the training sets among them, or else from the others.
    """
    scores, mapper = {}, Mapper(cfg, model, training=False, caches=caches)
    evaluated: dict[bool, list[tuple[Dataset, Results]]] = {False: [], True: []}
    for (split, about), name in zip(sets, folder_names(cfg), strict=True):
        if results := detect(model, mapper, split):
            stored = {
                "dataset": without_home(find_dataset(split.dataset.name)),
                "first": cfg.DATASETS.TEST_IMAGES,
                **asdict(about),
                "warnings": list(map(without_home, about.warnings)),
            }
            runs.remove_evaluation(folder / name)
            write_text(folder / name / ABOUT, json.dumps(stored))
            scores[name] = evaluate(split.dataset, results, folder / name)
            write_text(folder / name / ANALYSIS, json.dumps(analyse(split.dataset, results, split.proposals)))
            evaluated[about.trained_on].append((split.dataset, results))
            table = (
                format_scores(scores[name])
                if scores[name]
                else "Without ground-truth boxes, only its tags are scored: see the report."
            )
            count, place = len(split.dataset.records), runs.final_place(folder / name)
            logger.info(f"{split.dataset.name}, {count} images; detections are in {place}\n{table}")
        comm.synchronize()
    store_thresholds(
        folder, evaluated[True] or evaluated[False], bool(evaluated[True]), model.head.calibrated
    )
    return scores
