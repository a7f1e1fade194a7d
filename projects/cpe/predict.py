"""Detecting in many images and videos. All boxes are saved, and the confident ones counted and drawn."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.file_names import output_stems
from detectron2_ext.data.folders import NothingReadable
from detectron2_ext.data.images import ImageError, usable_images
from detectron2_ext.data.layout import image_ids, is_image, stem, unread_kind
from detectron2_ext.data.load import load_dataset, load_with_usable_boxes
from detectron2_ext.data.parsing import file_digest
from detectron2_ext.data.video import Frame, expected_frames, write_video
from detectron2_ext.engine.detection_cache import DetectionCache
from detectron2_ext.engine.inference import Detected, detect_each
from detectron2_ext.engine.loader import Item
from detectron2_ext.engine.pixels import reduction
from detectron2_ext.engine.splits import Split
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.evaluate import DETECTIONS
from detectron2_ext.evaluation.pseudo_boxes import passing
from detectron2_ext.evaluation.results_file import stream_results
from detectron2_ext.utils.drawing import draw_boxes
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import digest_of
from detectron2_ext.utils.progress import prefetch

from .class_folders import ClassFolders, check_links
from .detector import Detector
from .explain import explain, find_explainer
from .predict_folder import EXPLAINED, PICTURES, VIDEOS, PredictFolder, is_drawing
from .predict_video import detect_in_video, take_videos
from .strip_figure import draw_explanations
from .tables import Tables, open_tables, write_skipped

EXPLAINED_BOXES = 3
NOTHING = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Choices:
    """The options of `api.inference.predict_images`."""

    threshold: float | None = None
    pictures: bool = True
    explain: bool = False
    class_folders: str | None = None
    proposal_file: str = ""
    fps: float = 0


@dataclass
class Summary:
    """What a call of `predict` did."""

    images: int  # that were done
    boxes: int  # that were counted
    unusable: dict[str, str]  # the reason, by the file's name
    frames: int = 0  # of videos, that were done


def gather(specs: Sequence[str], output: Path) -> tuple[Dataset, list[Record]]:
    """One dataset as it is, or the images of several, named from their common folder. Then their videos."""
    datasets = [_load(spec, boxes=len(specs) == 1) for spec in specs]
    dataset = datasets[0]
    if len(datasets) > 1:
        paths = list(dict.fromkeys(record.path for each in datasets for record in each.records))
        unread = dict.fromkeys(os.path.join(each.source, name) for each in datasets for name in each.left_out)
        root = os.path.commonpath([os.path.dirname(path) for path in paths or unread])
        names = [Path(path).relative_to(root).as_posix() for path in paths]
        records = tuple(Record(*row, None) for row in zip(image_ids(names), names, paths, strict=True))
        left_out = tuple(Path(os.path.relpath(path, root)).as_posix() for path in unread)
        dataset = Dataset(join_truncated(specs), root, "voc07", (), (), records, None, left_out)
    dataset, videos = take_videos(dataset)
    if not (dataset.records or videos):
        raise NothingReadable(Path(dataset.source), dataset.left_out)

    # The output may lie inside an input folder, and hold an earlier call's pictures.
    ours = tuple(os.path.realpath(output / folder) + os.sep for folder in (PICTURES, EXPLAINED, VIDEOS))
    paths = [record.path for record in (*dataset.records, *videos)]
    drawn = {path for path in paths if os.path.realpath(path).startswith(ours) and is_drawing(path)}
    if drawn.issuperset(paths):
        raise InputError(f"{dataset.name} holds only pictures that cpe predict drew")
    return dataset.without(drawn), [video for video in videos if video.path not in drawn]


def _load(spec: str, boxes: bool) -> Dataset:
    """Like `load_dataset`, but an input that is missing or of an unread kind is left to be skipped."""
    path = Path(os.path.abspath(os.path.expanduser(spec)))
    if is_image(spec) and not path.is_dir():
        record = Record(stem(path.name), path.name, str(path), None)
        return Dataset(spec, str(path), "voc07", (), (), (record,), None)
    if unread_kind(spec) and path.is_file():
        return Dataset(spec, str(path.parent), "voc07", (), (), (), None, (path.name,))
    try:
        dataset = load_with_usable_boxes(spec)[0] if boxes else load_dataset(spec, boxes=False)
    except NothingReadable as error:
        return Dataset(spec, str(error.folder), "voc07", (), (), (), None, error.left_out)
    # Keywords or a sheet that happen to be in a folder of new photos must not renumber the model's classes.
    subfolders = {record.name.partition("/")[0] for record in dataset.records}
    if path.is_dir() and dataset.truth is None and subfolders.isdisjoint(dataset.classes):
        return dataset.untagged()
    return dataset


def predict(
    detector: Detector, dataset: Dataset, videos: list[Record], output: Path, choices: Choices
) -> Summary:
    """Write everything under `output`, in place of an earlier call's. Unusable files are skipped."""
    return _Job(detector, dataset, videos, PredictFolder(output), choices).run()


class _Job:
    """One call. While the model runs, other threads decode the next images and draw the last ones."""

    def __init__(
        self,
        detector: Detector,
        dataset: Dataset,
        videos: list[Record],
        folder: PredictFolder,
        choices: Choices,
    ):
        self.detector, self.dataset, self.folder, self.choices = detector, dataset, folder, choices
        self.explainer = find_explainer(detector.model, detector.run) if choices.explain else None
        self.videos = videos
        names = [record.name for record in dataset.records] + [
            video.name.rpartition(".")[0] for video in videos
        ]
        self.stems = dict(
            zip((each.id for each in (*dataset.records, *videos)), output_stems(names), strict=True)
        )
        self.class_folders = ClassFolders(detector.classes, link=choices.class_folders == "link")
        self.cache = DetectionCache(detector.model, detector.mapper)
        self.summary = Summary(0, 0, {})
        self.drawn: set[str] = set()  # the pictures that an earlier call left just as they are wanted

    def run(self) -> Summary:
        detector, dataset, folder, summary = self.detector, self.dataset, self.folder, self.summary
        kinds = [PICTURES] * self.choices.pictures + [EXPLAINED] * self.choices.explain
        pictures = [self._name(kind, record) for kind in kinds for record in dataset.records]
        pictures += [self._name(VIDEOS, video) for video in self.videos if self.choices.pictures]
        with folder.claim(pictures):
            if self.class_folders.link:
                check_links(folder.staging.parent)
            split = _usable_split(detector, dataset, self.choices.proposal_file, summary.unusable)
            videos = self._usable_videos()
            if not (split.dataset.records or videos):
                raise _no_usable_image(dataset, summary.unusable)
            for item in split.items() if self.choices.pictures else ():
                if folder.has_picture(name := self._name(PICTURES, item.record), self._stamp(item)):
                    self.drawn.add(name)
            folder.clear(pictures, self.drawn, (each.path for each in (*dataset.records, *videos)))
            with open_tables(folder.staging, detector.classes, timed=bool(videos)) as tables:
                rows = self._images(split, tables)
                stream_results(folder.staging / DETECTIONS, split.dataset, detector.model, rows)
                for video in videos:
                    self._video(video, tables)
                unread = {name: f"{unread_kind(name)} files are not read" for name in dataset.left_out}
                for name, reason in (skipped := summary.unusable | unread).items():
                    tables.add_skipped(name, reason)
            if skipped:
                write_skipped(folder.staging, skipped)
            folder.place(self.class_folders.placed)
            folder.publish()
        if not (summary.images or summary.frames):
            raise _no_usable_image(dataset, summary.unusable)
        return summary

    def _images(self, split: Split, tables: Tables) -> Iterator[tuple[Detections, Detections]]:
        """Each image's detections and spare boxes, once it is drawn and counted."""
        model, mapper = self.detector.model, self.detector.mapper
        results = detect_each(model, mapper, split, cache=self.cache, wants_pixels=self._needs_picture)
        finished = prefetch(self._draw, map(self._explain, results), 1)
        for record, result in zip(split.dataset.records, finished, strict=True):
            if isinstance(result, ImageError):
                self.summary.unusable[record.name] = result.reason
                yield NOTHING, NOTHING
                continue
            shown = self._shown(result.detections)
            tables.add(record.name, result.detections, shown)
            if self.choices.class_folders:
                self.class_folders.add(record, self.stems[record.id], shown.classes.tolist())
            self.summary.images += 1
            self.summary.boxes += len(shown)
            yield result.detections, result.spare

    def _usable_videos(self) -> list[Record]:
        for video in self.videos:
            try:
                if self.choices.proposal_file:
                    raise ImageError(video.path, "--proposals has no boxes for a video")
                expected_frames(video.path, self.choices.fps)
            except ImageError as error:
                self.summary.unusable[video.name] = error.reason
        return [video for video in self.videos if video.name not in self.summary.unusable]

    def _video(self, video: Record, tables: Tables) -> None:
        """Count and draw its sampled frames. Those before any damage are kept."""
        labels: set[int] = set()
        with ExitStack() as stack:
            path, fps = self.folder.path / self._name(VIDEOS, video), self.choices.fps
            add = stack.enter_context(write_video(path, fps)) if self.choices.pictures else None

            def draw(result: tuple[Frame, Detections] | ImageError) -> tuple[Frame, Detections] | ImageError:
                if add and not isinstance(result, ImageError):
                    frame, detections = result
                    add(self._picture(frame.pixels, detections), frame.seconds)
                return result

            drawn = prefetch(draw, detect_in_video(self.detector, self.cache, video, fps), 1)
            for result in stack.enter_context(closing(drawn)):  # its thread ends before the file is closed
                if isinstance(result, ImageError):
                    self.summary.unusable[video.name] = result.reason
                    continue
                frame, detections = result
                tables.add(video.name, detections, shown := self._shown(detections), frame.seconds)
                labels.update(shown.classes.tolist())
                self.summary.frames += 1
                self.summary.boxes += len(shown)
        if self.choices.class_folders:
            video = replace(video, digest="" if self.class_folders.link else file_digest(video.path))
            self.class_folders.add(video, self.stems[video.id], list(labels))

    def _shown(self, detections: Detections) -> Detections:
        detector = self.detector
        return detections[passing(detections, detector.classes, detector.thresholds, self.choices.threshold)]

    def _name(self, kind: str, record: Record) -> str:
        return f"{kind}/{self.stems[record.id]}.{'mp4' if kind == VIDEOS else 'jpg'}"

    def _stamp(self, item: Item) -> str:
        sources = self.cache.model_key, self.cache.path(item).name
        return digest_of((sources, self.choices.threshold, self.detector.thresholds), {})

    def _needs_picture(self, item: Item) -> bool:
        return self.choices.pictures and self._name(PICTURES, item.record) not in self.drawn

    def _picture(
        self, pixels: np.ndarray, detections: Detections, scale: float = 1, longest_side: int = 0
    ) -> Image.Image:
        """The confident boxes, on `pixels` that have `scale` times the size of the original."""
        shown = self._shown(detections)
        boxes, names = shown.boxes * scale, self.detector.classes
        return draw_boxes(pixels, boxes, shown.classes, names, shown.scores, longest_side)

    def _draw(self, result: Detected | ImageError) -> Detected | ImageError:
        if isinstance(result, Detected) and self._needs_picture(item := result.item):
            assert result.pixels is not None
            side = max(item.record.width, item.record.height)
            factor = min(map(reduction, self.detector.mapper.views(item.record)))
            scale = max(result.pixels.shape[:2]) / side
            picture = self._picture(result.pixels, result.detections, scale, math.ceil(side / factor))
            self.folder.save_picture(picture, self._name(PICTURES, item.record), self._stamp(item))
        return result

    def _explain(self, result: Detected | ImageError) -> Detected | ImageError:
        """With no confident box, the best one is explained."""
        if self.explainer and isinstance(result, Detected) and len(result.detections):
            item, _, kept, _ = result
            try:
                pixels = item.record.read()
                sample = self.detector.mapper(item.record, item.proposals())
            except ImageError as error:
                return error
            boxes = (self._shown(kept) or kept[:1])[:EXPLAINED_BOXES]
            pairs = explain(self.detector.model, self.explainer, sample, boxes)
            self.folder.save_picture(draw_explanations(pixels, pairs), self._name(EXPLAINED, item.record))
        return result


def _usable_split(detector: Detector, dataset: Dataset, proposal_file: str, reasons: dict[str, str]) -> Split:
    """The images that can be read, with their proposals. Why each other cannot is added to `reasons`."""
    names = {record.path: record.name for record in dataset.records}
    # Detecting decodes each image anyway, and skips a damaged one. A search for proposals would stop at it.
    quick = not detector.model.head.needs_proposals
    records, errors = usable_images(dataset.unsized().records, detector.stretch, quick)
    inspected = {record.id: record for record in records}
    dataset = replace(dataset, records=tuple(inspected.get(record.id, record) for record in dataset.records))
    while True:
        reasons |= {names[error.path]: error.reason for error in errors}
        dataset = dataset.without({error.path for error in errors})
        if not dataset.records:
            return Split(dataset, None)
        try:
            return detector.add_proposals(dataset, proposal_file)
        except ImageError as error:  # the file went or changed during the search
            errors = [error]


def _no_usable_image(dataset: Dataset, reasons: dict[str, str]) -> InputError:
    return InputError(f"{dataset.name}: no image can be used:\n  {list_reasons(reasons)}")


def list_reasons(reasons: dict[str, str]) -> str:
    return join_truncated((f"{name}: {reason}" for name, reason in reasons.items()), 20, "\n  ")
