import json

import numpy as np
import pytest

from detectron2_ext.data.dataset import Dataset, Record, Truth
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.detections import Detections, Results

CLASSES = ("cat", "dog", "emu")


@pytest.fixture
def make_dataset():
    """From each image's objects, as (class name, box) or (class name, box, difficult)."""

    def make(*images):
        truth = tuple(
            Truth(
                np.array([item[1] for item in objects], float).reshape(-1, 4),
                np.array([CLASSES.index(item[0]) for item in objects], int),
                np.array([item[2:] == (True,) for item in objects], bool),
            )
            for objects in images
        )
        records = tuple(Record(f"{i:06}", f"{i:06}.jpg", "", ()) for i in range(len(images)))
        return Dataset("pets", "/pets", "voc07", CLASSES, (1, 2, 3), records, truth)

    return make


@pytest.fixture
def make_results():
    """From each image's detections, as (class name, box, score)."""

    def make(*images, classes=CLASSES):
        detections = [
            Detections(
                np.array([item[1] for item in detected], np.float32).reshape(-1, 4),
                np.array([item[2] for item in detected], np.float32),
                np.array([classes.index(item[0]) for item in detected], int),
            )
            for detected in images
        ]
        return Results(classes, tuple(range(1, len(classes) + 1)), detections)

    return make


@pytest.fixture(params=range(2))
def scene(request):
    """Random images: their objects, and detections near them with tiny, untied scores."""
    rng = np.random.default_rng(request.param)
    scores = iter((rng.permutation(2000) + 1) * 1e-7)
    objects, detections = [], []
    for _ in range(40):
        corners = rng.integers(0, 60, (rng.integers(5), 2))
        boxes = np.hstack([corners, corners + rng.integers(25, 120, corners.shape)])
        objects.append([(CLASSES[rng.integers(3)], box.tolist(), bool(rng.random() < 0.2)) for box in boxes])
        near = [(name, box + rng.normal(0, 5, 4).clip(-12, 12)) for name, box, _ in objects[-1] * 2]
        stray = [(name, [10, 10, 70, 70]) for name in CLASSES]
        detections.append([(*item, next(scores)) for item in near + stray if rng.random() < 0.7])
    return objects, detections


@pytest.fixture
def coco_scene(scene, tmp_path):
    """The scene's objects as a COCO file with crowds, mask areas, unordered ids and no `info`."""
    ids = dict(zip(CLASSES, (90, 3, 7), strict=True))
    objects = [(100 - i, *item) for i, entry in enumerate(scene[0]) for item in entry]
    data = {
        "images": [{"id": 100 - i, "file_name": f"{i}.jpg"} for i in range(len(scene[0]))],
        "categories": [{"id": key, "name": name} for name, key in ids.items()],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": ids[name],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": 0.4 * (x2 - x1) * (y2 - y1),
                "iscrowd": int(crowd),
            }
            for number, (image, name, (x1, y1, x2, y2), crowd) in enumerate(objects, 1)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(data))
    return load_dataset(str(tmp_path / "coco.json"))
