"""What a report shows of a run. `detectron2_ext.runs` finds and reads the run's files."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from detectron2_ext import runs
from detectron2_ext.data.checks import check_tags
from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.drawn_boxes import BoxedImage, load_drawn_boxes
from detectron2_ext.data.load import load_dataset
from detectron2_ext.data.parsing import naming, read_json
from detectron2_ext.evaluation.analysis import analyse, images_with_tags, without_certain_tags
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.evaluate import ABOUT, ANALYSIS, DETECTIONS, SCORES
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.evaluation.tag_check import TagCheck, load_tag_check
from detectron2_ext.utils.errors import InputError


class Evaluation:
    """A run's results on one dataset.

    Args:
        folder: the dataset's folder under RUN/eval.
    """

    def __init__(self, folder: Path):
        self.folder, self.name = folder, folder.name
        with naming(folder / ABOUT):
            about = read_json(folder / ABOUT)
            self.spec, self.first = str(about["dataset"]), int(about["first"])
            self.trained_on = bool(about["trained_on"])
            self.overlap = int(about.get("overlap", 0))  # how many of its images are training images
            self.excluded = [str(name) for name in about.get("excluded", ())]
            self._warnings = [str(text) for text in about["warnings"]] if "warnings" in about else None
        self.spec = "::".join(map(os.path.expanduser, self.spec.split("::")))
        self.scores = read_object(folder / SCORES)

    def _dataset(self, boxes: bool) -> Dataset | None:
        """The images that were scored. None when they have gone, or have only a name that code registers."""
        if os.path.isabs(self.spec):
            with suppress(InputError, OSError):
                dataset, excluded = load_dataset(self.spec, boxes).first(self.first), set(self.excluded)
                rows = [row for row, record in enumerate(dataset.records) if record.name not in excluded]
                truth = dataset.truth and tuple(dataset.truth[row] for row in rows)
                return replace(dataset, records=tuple(dataset.records[row] for row in rows), truth=truth)
        return None

    def load(self) -> tuple[Dataset, Results] | None:
        """None when the dataset has gone or changed. Nothing is kept: there may be millions of detections."""
        with suppress(InputError, OSError):
            # An evaluation has no scores where the dataset's boxes are missing or faulty.
            if dataset := self._dataset(boxes=bool(self.scores)):
                return dataset, load_results(self.folder / DETECTIONS, dataset)
        return None

    @cached_property
    def _tag_checks(self) -> tuple[list[str], int | None]:
        """The warnings and, for an evaluation that was stored without them, how many images have tags."""
        if self._warnings is None and (dataset := self._dataset(boxes=False)):
            with suppress(InputError):  # no image has a tag
                return check_tags(dataset), images_with_tags(dataset)
        return self._warnings or [], None

    @property
    def warnings(self) -> list[str]:
        return self._tag_checks[0]

    @cached_property
    def analysis(self) -> dict[str, Any]:
        """See evaluation.analysis. It is empty when neither it nor the dataset is there."""
        stored = read_object(self.folder / ANALYSIS)
        if not stored:
            return analyse(*loaded) if (loaded := self.load()) else {}
        if not stored.get("tags"):
            return stored
        with naming(self.folder / ANALYSIS):  # release 0.1.0 stored a tag AP for every class
            return without_certain_tags(
                stored, min(stored["images"], self._tag_checks[1] or stored["images"])
            )

    def figures(self) -> dict[str, float | None]:
        """The headline figures, in percent."""
        if not self.scores:
            name = "Training tag mAP" if self.trained_on else "Tag mAP"  # the first is no accuracy
            return {name: self.analysis["tag_mAP"]} if self.analysis.get("tags") else {}
        keys = [key for key in ("mAP", "AP", "AP50", "CorLoc") if key in self.scores]
        return {**{key: self.scores[key] for key in keys}, "Part": self.analysis.get("part")}


@dataclass(frozen=True)
class Run:
    """A stored run.

    Args:
        folder: the run folder.
        settings: its config, by dotted key.
        evaluations: one for each dataset, those that it was not trained on first.
    """

    folder: Path
    settings: dict[str, Any]
    evaluations: list[Evaluation]

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.folder)).name

    @property
    def is_fit(self) -> bool:
        """Whether `cpe fit` would take it up: a fit evaluates on its training set first."""
        return self.settings.get("DATASETS.TRAIN") == (self.settings.get("DATASETS.TEST") or [])[:1]

    @cached_property
    def drawn(self) -> list[BoxedImage]:
        """The images whose drawn boxes it learnt from."""
        return load_drawn_boxes(self.folder)

    @cached_property
    def tag_check(self) -> TagCheck | None:
        return load_tag_check(self.folder)

    def plugins(self) -> list[str]:
        """Each plug-in file's name with a digest of its source, since the source decides the result."""
        paths = [self.folder / str(name) for name in self.settings.get("IMPORTS") or ()]
        return [
            f"{path.name}@{hashlib.sha256(path.read_bytes()).hexdigest()[:6]}"
            if path.is_file()
            else path.name
            for path in paths
        ]


def read_run(folder: Path) -> Run:
    settings = runs.required_settings(folder)
    evaluations = map(Evaluation, runs.evaluation_folders(folder))
    return Run(folder, settings, sorted(evaluations, key=lambda evaluation: evaluation.trained_on))


def read_versioned(path: Path, format_key: str, version: int) -> dict[str, Any]:
    """`read_object` for a file that a report writes, whose format's version is under `format_key`."""
    content = read_object(path)
    if os.path.lexists(path) and content.get(format_key) not in range(1, version + 1):
        raise InputError(f"{path} is not a cpe report's, or is a later release's. Move it first")
    return content


def read_object(path: Path) -> dict[str, Any]:
    """A JSON file's object, or {} when there is no file."""
    content = read_json(path) if path.exists() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a JSON object")
    return content
