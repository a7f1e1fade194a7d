"""Detecting in the sampled frames of a video."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace

from cpe_core.models.sample import Sample
from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.decoding import ImageError
from detectron2_ext.data.layout import unread_kind
from detectron2_ext.data.video import Frame, expected_frames, read_frames
from detectron2_ext.engine.detection_cache import DetectionCache
from detectron2_ext.engine.inference import detect_one
from detectron2_ext.engine.loader import Item
from detectron2_ext.engine.throughput import map_samples
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.utils.progress import in_background, track

from .detector import Detector

type _Loaded = tuple[Frame, Item, tuple[Detections, ...]]  # with its key and its entry in the cache


def take_videos(dataset: Dataset) -> tuple[Dataset, list[Record]]:
    """The videos that a folder's dataset leaves out, and the dataset without a mention of them."""
    paths = {name: os.path.join(dataset.source, name) for name in dataset.left_out}
    videos = {
        name: path for name, path in paths.items() if unread_kind(name) == "video" and os.path.isfile(path)
    }
    left_out = tuple(name for name in paths if name not in videos)
    return replace(dataset, left_out=left_out), [
        Record(name, name, path, None) for name, path in videos.items()
    ]


def detect_in_video(
    detector: Detector, cache: DetectionCache, video: Record, fps: float
) -> Iterator[tuple[Frame, Detections] | ImageError]:
    """Each sampled frame with its detections, and last an error if the rest cannot be read."""

    def frames() -> Iterator[Frame | ImageError]:
        try:
            yield from read_frames(video.path, fps)
        except ImageError as error:
            yield error

    def load(frame: Frame | ImageError) -> tuple[Sample | None, _Loaded | ImageError]:
        if isinstance(frame, ImageError):
            return None, frame
        height, width, _ = frame.pixels.shape
        digest = hashlib.sha256(frame.pixels.data).hexdigest()[:32]
        item = Item(replace(video, width=width, height=height, digest=digest), None, 0)
        entry = cache.read(item) or ()
        return None if entry else detector.load(frame.pixels)[0], (frame, item, entry)

    def finish(sample: Sample | None, loaded: _Loaded | ImageError) -> tuple[Frame, Detections] | ImageError:
        if isinstance(loaded, ImageError):
            return loaded
        frame, item, entry = loaded
        if sample:
            cache.write(item, entry := detect_one(detector.model, sample))
        return frame, entry[0]

    try:
        total = expected_frames(video.path, fps)
    except ImageError as error:
        return iter([error])
    return track(map_samples(detector.model, in_background(frames()), load, finish), video.name, total)
