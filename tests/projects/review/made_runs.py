"""Run folders with chosen detections, written without training."""

import csv
import json
import re

import numpy as np
import yaml
from PIL import Image

from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.results_file import save_results
from detectron2_ext.utils.files import write_text


def make_run(root, photos, detections=None, name="run", val=(), settings=None):
    """`photos` has each file's tags, and `detections` its (class, score, box). Every threshold is 0.5.

    A photo that is not in root/photos yet is made, 400 x 300.
    """
    table = root / "photos/tags.csv"
    for shade, file in enumerate(photos):
        if not (path := table.parent / file).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (400, 300), (60, 90, 10 * shade)).save(path)
    with table.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows([("image", "tags"), *((file, "|".join(photos[file])) for file in photos)])
    spec = f"{table}::separator=|::levels=none"
    dataset, run = load_dataset(spec), root / name
    by_image = [(detections or {}).get(record.name, []) for record in dataset.records]
    results = [
        Detections(
            np.array([box for _, _, box in rows], float).reshape(-1, 4),
            np.array([score for _, score, _ in rows]),
            np.array([dataset.classes.index(label) for label, _, _ in rows], int),
        )
        for rows in by_image
    ]
    save_results(
        run / "eval/tags/detections.json", dataset, Results(dataset.classes, dataset.category_ids, results)
    )
    thresholds = {"trained_on": True, "classes": dict.fromkeys(dataset.classes, 0.5)}
    write_text(run / "eval/thresholds.json", json.dumps(thresholds))
    write_text(run / "eval/tags/dataset.json", json.dumps({"dataset": spec, "first": 0, "trained_on": True}))
    config = {
        "RUN_FORMAT": 2,
        "DATASETS.TRAIN": [spec],
        "DATASETS.TEST": [spec, *val],
        "WSOD.HEAD": "DenseDetector",
    }
    write_text(run / "config.yaml", yaml.safe_dump(config | (settings or {})))
    return run


def page_data(page):
    """What the page's script is given."""
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text("utf-8"))[1])
