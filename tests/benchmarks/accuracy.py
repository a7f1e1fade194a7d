"""Fit on the tags of each dataset in a folder, score on its test images, and print one table.

Each dataset is a subfolder with train.json and test.json in COCO format. A finished run is only scored again.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import cpe_wsod
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.evaluation.thresholds import confident


def counted_exactly(detector, dataset, results):
    """The percentage of the images with several objects whose confident boxes match every class's count."""
    right = []
    for truth, detections in zip(dataset.truth, results.detections, strict=True):
        if len(truth.classes) > 1:
            kept = detections.classes[confident(detections, results.classes, detector.thresholds)]
            right.append(
                sorted(results.classes[c] for c in kept) == sorted(dataset.classes[c] for c in truth.classes)
            )
    return 100 * np.mean(right) if right else np.nan


def measure(folder, run, config, options):
    start, test = time.perf_counter(), str(folder / "test.json")
    detector = cpe_wsod.fit(folder / "train.json", run, val=test, config=config, options=options)
    seconds = time.perf_counter() - start
    scores, dataset = json.loads((run / "eval/test/scores.json").read_text()), load_dataset(test)
    results = load_results(run / "eval/test/detections.json", dataset)
    return [scores["AP50"], scores["AP75"], counted_exactly(detector, dataset, results), seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the datasets")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="leave out the other datasets")
    parser.add_argument("--output", type=Path, default=Path("output/accuracy"), help="gets a run for each")
    parser.add_argument("--config", default="fit.yaml")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    folders = [file.parent for file in sorted(args.folder.glob("*/train.json"))]
    folders = [folder for folder in folders if not args.only or folder.name in args.only]
    if not folders:
        parser.error(f"{args.folder} has no such subfolder with a train.json")
    options = dict(zip(args.set[::2], args.set[1::2], strict=True))
    rows = {
        folder.name: measure(folder, args.output / folder.name, args.config, options) for folder in folders
    }
    rows["mean"] = np.nanmean(list(rows.values()), 0)
    headers = ["Dataset", "AP50", "AP75", "Counted exactly, %", "Seconds"]
    print(tabulate([[name, *row] for name, row in rows.items()], headers, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
