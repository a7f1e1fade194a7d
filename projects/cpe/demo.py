"""Train CPE on generated pictures, score it on unseen ones, and draw what it finds. Nothing is downloaded."""

import argparse
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from detectron2_ext import runs
from detectron2_ext.data.images import read_image
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.utils.drawing import draw_boxes
from detectron2_ext.utils.errors import InputError, plain_errors
from detectron2_ext.utils.files import atomic_write

from . import CONFIGS
from .toy_data import CLASSES, write_split

COLUMNS, ROWS = 4, 3
SHEET = "detections.png"
SOFTWARE = "cpe-wsod demo"  # in the sheet's metadata
UNSIGNED_SIZE = (1292, 728)  # of the sheets of release 0.1.0, which have none


def check_output(folder: Path) -> None:
    """Refuse to replace a run or a picture that is not the demo's."""
    run, sheet = folder / "run", folder / SHEET
    runs.check_for_training(run)
    demo_run = runs.settings(run).get("DATASETS.CLASSES") == sorted(CLASSES)
    if runs.holds_run(run) and not demo_run:
        raise InputError(f"{run} holds a run that is not the demo's. Choose another --output")
    with suppress(OSError), Image.open(sheet) as image:
        if image.info.get("Software") == SOFTWARE or (demo_run and image.size == UNSIGNED_SIZE):
            return
    if sheet.exists():
        raise InputError(f"{sheet} is not the demo's picture. Choose another --output")


def draw(split: Path, results_file: Path, output: Path) -> None:
    dataset = load_dataset(str(split))
    results = load_results(results_file, dataset)
    pictures = []
    for record, detections in zip(dataset.records[: COLUMNS * ROWS], results.detections, strict=False):
        detections = detections[detections.scores > 0.5]
        image = read_image(record.path)
        pictures.append(
            draw_boxes(image, detections.boxes, detections.classes, results.classes, detections.scores, 320)
        )
    width, height = (side + 4 for side in pictures[0].size)
    sheet = Image.new("RGB", (COLUMNS * width - 4, ROWS * height - 4), "white")
    for i, picture in enumerate(pictures):
        sheet.paste(picture, (i % COLUMNS * width, i // COLUMNS * height))
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", SOFTWARE)
    with atomic_write(output) as file:
        sheet.save(file, "PNG", pnginfo=metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("output/demo"), help="an earlier demo there is replaced"
    )
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config keys to change"
    )
    args = parser.parse_args()
    check_output(args.output)
    data, run = args.output / "data", args.output / "run"
    train, unseen = write_split(data, "train", 300, seed=0), write_split(data, "unseen", 100, seed=1)
    command = [sys.executable, CONFIGS.parent / "train_net.py", "--config-file", "demo.yaml", "--overwrite"]
    command += ["DATASETS.TRAIN", train, "DATASETS.TEST", unseen, "OUTPUT_DIR", run, *args.options]
    if status := subprocess.call(list(map(str, command))):
        sys.exit(status)
    scores = json.loads((run / "eval/unseen/scores.json").read_text())
    draw(unseen, run / "eval/unseen/detections.json", args.output / SHEET)
    print(f"\nOn 100 unseen pictures: mAP {scores['mAP']:.1f}, CorLoc {scores['CorLoc']:.1f}")
    print(f"Detections are drawn in {args.output / SHEET}")


if __name__ == "__main__":
    with plain_errors():
        main()
