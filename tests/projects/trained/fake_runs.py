"""Run folders made without training, and readers of what `cpe report` makes of them."""

import csv
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import yaml

from cpe_wsod.report import write_page
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.analysis import analyse
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.evaluate import evaluate


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def fake_run(folder, score=None, dataset="/gone/val.txt", **config):
    (folder / "eval/val").mkdir(parents=True)
    (folder / "config.yaml").write_text(
        yaml.safe_dump({"RUN_FORMAT": 1, "SEED": 0, "OUTPUT_DIR": str(folder)} | config)
    )
    if score is not None:
        about = {"dataset": str(dataset), "first": 0, "trained_on": False}
        files = {"dataset": about, "scores": {"mAP": score, "CorLoc": 2 * score}, "analysis": {"part": 5.0}}
        for name, content in files.items():
            (folder / f"eval/val/{name}.json").write_text(json.dumps(content))
    return folder


def change(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def tagged_run(tmp_path, photos, tags, scores):
    """A run evaluated on a table of tags. `scores` holds each image's score for each class."""
    for index, photo in enumerate(photos[: len(tags)]):
        shutil.copy(photo, tmp_path / f"{index}.jpg")
    (tmp_path / "tags.csv").write_text("image,tags\n" + "".join(f"{i}.jpg,{x}\n" for i, x in enumerate(tags)))
    dataset = load_dataset(str(tmp_path / "tags.csv"))
    detections = [
        Detections(np.tile([10.0, 10, 90, 90], (len(row), 1)), np.array(row), np.arange(len(row)))
        for row in scores
    ]
    run, results = (
        fake_run(tmp_path / "run", 0, dataset.source),
        Results(dataset.classes, dataset.category_ids, detections),
    )
    evaluate(dataset, results, run / "eval/val")
    (run / "eval/val/analysis.json").write_text(json.dumps(analyse(dataset, results)))
    return run


def table(cpe, *runs):
    return list(csv.DictReader(cpe("report", *runs, "--format", "csv").out.splitlines()))


def visible(run):
    """The page's words, without its closed sections."""
    html = write_page(run).read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(re.sub(r"(?s)<details>.*?</details>|<[^>]*>", " ", html).split())
