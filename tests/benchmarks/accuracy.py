"""Fit on the tags of each dataset in a folder, score on its test images, and print one table.

Each dataset is a subfolder with train.json and test.json in COCO format. A finished run is only scored again.
With --boxed, the ground truth of so many training images stands in for a user's boxes.
"""

import argparse
import json
import time
from hashlib import sha256
from pathlib import Path

import numpy as np
from tabulate import tabulate

import cpe_wsod
from cpe_wsod.review.images import chosen_rows
from cpe_wsod.review.stored_fit import read_fit
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.sampling import choose_images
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


def write_boxes(train, count, tags_only_run, prefix):
    """A COCO file of `count` training images: those that `cpe review` shows, or else an even draw."""
    content = json.loads(train.read_text())
    if tags_only_run:
        fit = read_fit(tags_only_run)
        names = {fit.dataset.records[row].name for row in chosen_rows(fit, count)}
    else:
        records = load_dataset(str(train), boxes=False).records
        names = {records[i].name for i in choose_images([record.tags for record in records], count, seed=0)}
    images = [image for image in content["images"] if image["file_name"] in names]
    ids = {image["id"] for image in images}
    annotations = [each for each in content["annotations"] if each["image_id"] in ids]
    text = json.dumps(content | {"images": images, "annotations": annotations})
    # The name comes from the content, so that no other file is replaced.
    path = Path(f"{prefix}_{sha256(text.encode()).hexdigest()[:16]}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def measure(folder, args):
    train, test, run = folder / "train.json", str(folder / "test.json"), args.output / folder.name
    options, boxes = dict(zip(args.set[::2], args.set[1::2], strict=True)), None
    if args.boxed:
        reviewed = args.review and args.review / folder.name
        boxes = write_boxes(train, args.boxed, reviewed, args.output / f"{folder.name}_boxes")
    start = time.perf_counter()
    detector = cpe_wsod.fit(train, run, val=test, boxes=boxes, config=args.config, options=options)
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
    parser.add_argument("--boxed", type=int, default=0, metavar="N", help="give --boxes for N images")
    parser.add_argument(
        "--review", type=Path, metavar="DIR", help="choose them as cpe review does for DIR's runs"
    )
    args = parser.parse_args()
    folders = [file.parent for file in sorted(args.folder.glob("*/train.json"))]
    folders = [folder for folder in folders if not args.only or folder.name in args.only]
    if not folders:
        parser.error(f"{args.folder} has no such subfolder with a train.json")
    rows = {folder.name: measure(folder, args) for folder in folders}
    rows["mean"] = np.nanmean(list(rows.values()), 0)
    headers = ["Dataset", "AP50", "AP75", "Counted exactly, %", "Seconds"]
    print(tabulate([[name, *row] for name, row in rows.items()], headers, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
