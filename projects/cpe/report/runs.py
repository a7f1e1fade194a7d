"""A run folder, read as plain data."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.load import load_dataset
from detectron2_ext.data.parsing import naming, read_json, read_text
from detectron2_ext.dotted import dotted
from detectron2_ext.errors import InputError
from detectron2_ext.evaluation.analysis import analyse
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.evaluate import ABOUT, ANALYSIS, DETECTIONS, SCORES
from detectron2_ext.evaluation.results_file import load_results


class Evaluation:
    """One dataset's folder under RUN/eval."""

    def __init__(self, folder: Path):
        self.folder, self.name = folder, folder.name
        with naming(folder / ABOUT):
            about = read_json(folder / ABOUT)
            self.spec, self.first = str(about["dataset"]), int(about["first"])
            self.trained_on = bool(about["trained_on"])
        self.scores = read_object(folder / SCORES)

    @cached_property
    def loaded(self) -> tuple[Dataset, Results] | None:
        """None when the dataset has gone or changed, or has only a name that some code registers."""
        if os.path.isabs(self.spec):
            with suppress(InputError, OSError):
                dataset = load_dataset(self.spec).first(self.first)
                return dataset, load_results(self.folder / DETECTIONS, dataset)
        return None

    @cached_property
    def analysis(self) -> dict[str, Any]:
        """See evaluation.analysis. It is empty when neither it nor the dataset is there."""
        return read_object(self.folder / ANALYSIS) or (analyse(*self.loaded) if self.loaded else {})

    def figures(self) -> dict[str, float | None]:
        """The headline figures, in percent."""
        if not self.scores:
            return {"Tag mAP": value} if (value := self.analysis.get("tag_mAP")) is not None else {}
        keys = [key for key in ("mAP", "AP", "AP50", "CorLoc") if key in self.scores]
        return {**{key: self.scores[key] for key in keys}, "Part": self.analysis.get("part")}


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: dict[str, Any]  # by dotted key
    evaluations: list[Evaluation]  # unseen datasets first

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.folder)).name

    def plugins(self) -> list[str]:
        """Each plug-in file's name with a digest of its source, since the source decides the result."""
        paths = [self.folder / str(name) for name in self.settings.get("IMPORTS") or ()]
        return [
            f"{path.name}@{hashlib.sha256(path.read_bytes()).hexdigest()[:6]}"
            if path.is_file()
            else path.name
            for path in paths
        ]

    def metrics(self) -> Iterator[dict[str, Any]]:
        """The lines of the training log. One that a kill cut short is left out."""
        path = self.folder / "metrics.json"
        for line in read_text(path).splitlines() if path.exists() else ():
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict) and "iteration" in row:
                    yield row


def read_run(folder: Path) -> Run:
    config = folder / "config.yaml"
    if not config.is_file():
        raise InputError(f"{folder}: not a run folder, since it has no {config.name}")
    try:
        tree = yaml.safe_load(read_text(config))
    except yaml.YAMLError as error:
        raise InputError(f"{config}: not valid YAML: {error}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{config}: a config holds KEY: value lines")
    evaluations = [Evaluation(about.parent) for about in sorted(folder.glob(f"eval/*/{ABOUT}"))]
    return Run(folder, dict(dotted(tree)), sorted(evaluations, key=lambda each: each.trained_on))


def read_object(path: Path) -> dict[str, Any]:
    """A JSON file's object, or {} when there is no file."""
    content = read_json(path) if path.exists() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a JSON object")
    return content
