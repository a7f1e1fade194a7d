"""Evaluating a model on a run's test datasets."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.load import find_dataset
from ..evaluation.evaluate import evaluate
from ..evaluation.score import format_scores
from ..files import write_text
from ..modeling import WeakDetector
from .inference import detect
from .splits import Split

logger = logging.getLogger(__name__)

type Scores = dict[str, dict[str, Any]]  # by the name of each dataset's folder


def folder_names(specs: Sequence[str], limit: int) -> list[str]:
    """A short name for each dataset, unique among them."""
    names: list[str] = []
    for spec in specs:
        name = re.sub(r"[^\w-]+", "_", Path(spec.partition("::")[0]).absolute().stem)
        name += f"_first{limit}" if limit else ""
        names.append(f"{name}_{len(names) + 1}" if name in names else name)
    return names


def test(cfg: CfgNode, model: WeakDetector, splits: Sequence[Split], folder: Path) -> Scores:
    """Detect and score. Each dataset gets a subfolder, where dataset.json says what was scored."""
    scores = {}
    limit, trained_on = cfg.DATASETS.TEST_IMAGES, {find_dataset(str(spec)) for spec in cfg.DATASETS.TRAIN}
    for split, name in zip(splits, folder_names([s.dataset.name for s in splits], limit), strict=True):
        if results := detect(cfg, model, split):
            scores[name] = evaluate(split.dataset, results, folder / name)
            spec = find_dataset(split.dataset.name)
            about = {"dataset": spec, "first": limit, "trained_on": spec in trained_on}
            write_text(folder / name / "dataset.json", json.dumps(about))
            table = (
                format_scores(scores[name])
                if scores[name]
                else "It has no true boxes, so there are no scores."
            )
            count = len(split.dataset.records)
            logger.info(f"{split.dataset.name}, {count} images; detections are in {folder / name}\n{table}")
        comm.synchronize()
    return scores
