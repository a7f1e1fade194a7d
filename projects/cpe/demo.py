"""Train OICR with and without CPE on generated pictures, then score and draw both. Nothing is downloaded."""

import argparse
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw, PngImagePlugin

from detectron2_ext import runs
from detectron2_ext.data.images import read_image
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.utils.drawing import draw_boxes, font
from detectron2_ext.utils.errors import InputError, plain_errors
from detectron2_ext.utils.files import atomic_write

from .api.training import train
from .toy_data import CLASSES, write_split

# Each run's folder, with the options that follow the user's
RUNS: dict[str, dict[str, list[str]]] = {"run_without_cpe": {"WSOD.PLUGINS": []}, "run": {}}
COLUMNS, ROWS = 2, 3  # of each run's panel
GAP, HEADING = 4, 40  # in pixels
SHEET = "detections.png"
SOFTWARE = "cpe-wsod demo"  # in the sheet's metadata
UNSIGNED_SIZE = (1292, 728)  # of the sheets of release 0.1.0, which have none


def check_output(folder: Path) -> None:
    """Refuse to replace a run or a picture that is not the demo's."""
    sheet, demo_run = folder / SHEET, runs.holds_run(folder / "run")
    for run in (folder / name for name in RUNS):
        runs.check_for_training(run)
        if runs.holds_run(run) and runs.settings(run).get("DATASETS.CLASSES") != sorted(CLASSES):
            raise InputError(f"{run} holds a run that is not the demo's. Choose another --output")
    with suppress(OSError), Image.open(sheet) as image:
        if image.info.get("Software") == SOFTWARE or (demo_run and image.size == UNSIGNED_SIZE):
            return
    if sheet.exists():
        raise InputError(f"{sheet} is not the demo's picture. Choose another --output")


def _panel(split: Path, heading: str, results_file: Path) -> Image.Image:
    """The first pictures that hold an object, with their confident detections."""
    dataset = load_dataset(str(split))
    results = load_results(results_file, dataset)
    tagged = [pair for pair in zip(dataset.records, results.detections, strict=True) if pair[0].tags]
    pictures = []
    for record, detections in tagged[: COLUMNS * ROWS]:
        detections = detections[detections.scores > 0.5]
        image = read_image(record.path)
        pictures.append(
            draw_boxes(image, detections.boxes, detections.classes, results.classes, detections.scores, 320)
        )
    width, height = (side + GAP for side in pictures[0].size)
    panel = Image.new("RGB", (COLUMNS * width - GAP, HEADING + ROWS * height - GAP), "white")
    ImageDraw.Draw(panel).text((panel.width / 2, HEADING / 2), heading, "black", font(22), anchor="mm")
    for i, picture in enumerate(pictures):
        panel.paste(picture, (i % COLUMNS * width, HEADING + i // COLUMNS * height))
    return panel


def draw(split: Path, results_files: Sequence[tuple[str, Path]], output: Path) -> None:
    """The same pictures side by side, once for each heading and its file of detections."""
    panels = [_panel(split, heading, file) for heading, file in results_files]
    step = panels[0].width + HEADING
    sheet = Image.new("RGB", (len(panels) * step - HEADING, panels[0].height), "white")
    for i, panel in enumerate(panels):
        sheet.paste(panel, (i * step, 0))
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
        "options", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config keys to change in both runs"
    )
    args = parser.parse_args()
    if len(args.options) % 2:
        raise InputError(f"flags come first, then KEY VALUE pairs; got: {' '.join(args.options)}")
    check_output(args.output)
    data = args.output / "data"
    seen, unseen = write_split(data, "train", 300, seed=0), write_split(data, "unseen", 100, seed=1)
    options = {"DATASETS.TRAIN": seen, "DATASETS.TEST": unseen}
    options |= zip(args.options[::2], args.options[1::2], strict=True)
    lines, results_files = [f"{'On 100 unseen pictures':24}{'mAP':>6}{'CorLoc':>8}"], []
    for name, changes in RUNS.items():
        run = train(
            "demo.yaml", options=options | changes | {"OUTPUT_DIR": args.output / name}, overwrite=True
        )
        settings, scores = runs.settings(run), json.loads((run / "eval/unseen/scores.json").read_bytes())
        method = " + ".join([settings["WSOD.MINER"], *settings["WSOD.PLUGINS"]])
        lines.append(f"{method:24}{scores['mAP']:6.1f}{scores['CorLoc']:8.1f}")
        results_files.append((f"{method}: {scores['mAP']:.1f} mAP", run / "eval/unseen/detections.json"))
    draw(unseen, results_files, args.output / SHEET)
    print("", *lines, f"Both are drawn in {args.output / SHEET}", sep="\n")


if __name__ == "__main__":
    with plain_errors():
        main()
