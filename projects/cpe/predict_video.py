"""Detecting in the sampled frames of a video."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.decoding import ImageError
from detectron2_ext.data.layout import unread_kind
from detectron2_ext.data.video import Frame, expected_frames, read_frames
from detectron2_ext.engine.detection_cache import DetectionCache
from detectron2_ext.engine.inference import detect_one
from detectron2_ext.engine.loader import Item
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.utils.progress import track

from .detector import Detector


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
    try:
        for frame in track(read_frames(video.path, fps), video.name, expected_frames(video.path, fps)):
            height, width, _ = frame.pixels.shape
            digest = hashlib.sha256(frame.pixels.data).hexdigest()[:32]
            item = Item(replace(video, width=width, height=height, digest=digest), None, 0)
            if not (entry := cache.read(item)):
                cache.write(item, entry := detect_one(detector.model, detector.load(frame.pixels)[1]))
            yield frame, entry[0]
    except ImageError as error:
        yield error
