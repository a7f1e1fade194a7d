"""Evaluating a model on a run's test datasets."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.dataset import Dataset
from ..data.load import BUILT_IN, find_dataset
from ..errors import InputError
from ..evaluation.analysis import analyse
from ..evaluation.detections import Results
from ..evaluation.evaluate import ABOUT, ANALYSIS, evaluate
from ..evaluation.score import format_scores
from ..evaluation.thresholds import store_thresholds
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
        path = Path(spec.partition("::")[0]).absolute()  # a run's config spells a built-in name as its path
        built_in = (name for name, place in BUILT_IN.items() if path.match(place))
        name = next(built_in, re.sub(r"[^\w-]+", "_", path.stem))
        name += f"_first{limit}" if limit else ""
        names.append(f"{name}_{len(names) + 1}" if name in names else name)
    return names


def _training_sets(cfg: CfgNode) -> set[str]:
    found = set()
    for spec in cfg.DATASETS.TRAIN:
        with suppress(InputError):  # a run can be evaluated after its training data has gone
            found.add(find_dataset(str(spec)))
    return found


def test(cfg: CfgNode, model: WeakDetector, splits: Sequence[Split], folder: Path) -> Scores:
    """Detect and score. Each dataset gets a subfolder, where dataset.json says what was scored.

    The thresholds of confident boxes come from the training sets among them, or else from the others.
    """
    scores = {}
    limit, training_sets = cfg.DATASETS.TEST_IMAGES, _training_sets(cfg)
    evaluated: dict[bool, list[tuple[Dataset, Results]]] = {False: [], True: []}
    for split, name in zip(splits, folder_names([s.dataset.name for s in splits], limit), strict=True):
        if results := detect(cfg, model, split):
            scores[name] = evaluate(split.dataset, results, folder / name)
            spec = find_dataset(split.dataset.name)
            about = {"dataset": spec, "first": limit, "trained_on": spec in training_sets}
            write_text(folder / name / ABOUT, json.dumps(about))
            write_text(folder / name / ANALYSIS, json.dumps(analyse(split.dataset, results, split.proposals)))
            evaluated[spec in training_sets].append((split.dataset, results))
            table = (
                format_scores(scores[name])
                if scores[name]
                else "It has no true boxes, so there are no scores."
            )
            count = len(split.dataset.records)
            logger.info(f"{split.dataset.name}, {count} images; detections are in {folder / name}\n{table}")
        comm.synchronize()
    store_thresholds(folder, evaluated[True] or evaluated[False], trained_on=bool(evaluated[True]))
    return scores
