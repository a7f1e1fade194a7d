"""Generated runs with many detections, for timing `cpe score` and `cpe report`.

Run by itself, this compares COCO scoring with pycocotools on a job the size of COCO's validation split.
"""

import io
import json
import os
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.coco_ap import STATS
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.results_file import load_results, stream_results
from detectron2_ext.evaluation.score import score

OBJECTS, DETECTIONS = 7, 100  # per image, as in COCO


def scene(image, classes):
    """An image's objects, as [7, 4] boxes and [7] classes, and its detections, 21 of them near an object."""
    rng = np.random.default_rng(image)
    corners = rng.integers(0, 300, (DETECTIONS, 2))
    boxes = np.hstack([corners, corners + rng.integers(20, 200, corners.shape)]).astype(np.float32)
    labels, scores = rng.integers(0, classes, DETECTIONS), rng.random(DETECTIONS, np.float32)
    objects, near = (boxes[:OBJECTS].astype(int), labels[:OBJECTS].copy()), 3 * OBJECTS
    boxes[:near], labels[:near] = np.tile(objects[0], (3, 1)), np.tile(objects[1], 3)
    scores[near:] /= 2
    return *objects, Detections(boxes + rng.uniform(0, 15, boxes.shape).astype(np.float32), scores, labels)


def write_run(folder, images, classes):
    """One dataset, as coco.json and as the VOC split val.txt, and a run that holds only its detections."""
    for name in ("JPEGImages", "Annotations", "run/eval/val"):
        (folder / name).mkdir(parents=True)
    names, annotations = [f"c{label:04}" for label in range(classes)], []
    for image in range(images):
        if image % 1000 == 0:  # file systems limit the links to one file
            Image.new("RGB", (512, 512)).save(picture := folder / f"JPEGImages/{image}.jpg")
        else:
            os.link(picture, folder / f"JPEGImages/{image}.jpg")
        xml = ""
        for (x1, y1, x2, y2), label in zip(*(x.tolist() for x in scene(image, classes)[:2]), strict=True):
            annotation = {"id": len(annotations) + 1, "image_id": image, "category_id": label + 1}
            size = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            annotations.append(json.dumps(annotation | size))
            xml += (
                f"<object><name>{names[label]}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
                f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            )
        (folder / f"Annotations/{image}.xml").write_text(f"<annotation>{xml}</annotation>")
    (folder / "val.txt").write_text("\n".join(map(str, range(images))))
    head = {
        "info": {},
        "images": [{"id": image, "file_name": f"JPEGImages/{image}.jpg"} for image in range(images)],
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(names)],
    }
    (folder / "coco.json").write_text(f'{json.dumps(head)[:-1]}, "annotations": [{",".join(annotations)}]}}')

    dataset = load_dataset(str(folder / "coco.json"))
    detections = (scene(image, classes)[2] for image in range(images))
    stream_results(
        folder / "run/eval/val/detections.json", dataset, dataset, ((x, x[:0]) for x in detections)
    )
    about = {"dataset": dataset.source, "first": 0, "trained_on": False}
    (folder / "run/eval/val/dataset.json").write_text(json.dumps(about))
    (folder / "run/config.yaml").write_text("RUN_FORMAT: 1\n")


def write_foreign(folder):
    """The same detections as another tool's list: on one line, and with ids alone."""
    with open(folder / "run/eval/val/detections.json") as ours, open(folder / "foreign.json", "w") as foreign:
        for line in ours:
            fields = line.strip().split(",")
            foreign.write(",".join(field for field in fields if '_name"' not in field))


def main():
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with tempfile.TemporaryDirectory() as name:
        write_run(folder := Path(name), 5000, 80)
        annotations, detections = str(folder / "coco.json"), str(folder / "run/eval/val/detections.json")
        start = time.process_time()
        dataset = load_dataset(annotations)
        scores = score(dataset, load_results(detections, dataset))
        middle = time.process_time()
        with redirect_stdout(io.StringIO()):
            truth = COCO(annotations)
            oracle = COCOeval(truth, truth.loadRes(detections), "bbox")
            oracle.evaluate()
            oracle.accumulate()
            oracle.summarize()
        end = time.process_time()
    difference = np.abs([scores[key] for key in STATS] - 100 * oracle.stats).max()
    print(
        f"ours {middle - start:.1f} s, pycocotools {end - middle:.1f} s, largest difference {difference:.0e}"
    )


if __name__ == "__main__":
    main()
