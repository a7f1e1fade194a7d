"""Each command's time and peak memory on 10 images, on 4,000, and on one photo of 12 megapixels.

The pictures are the demo's and the networks are tiny, so what shows is the commands' own work.
Then `predict` runs on 100,000 images, and `score` and `report` on ten million detections, which needs
4 GB of disk.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

from cpe_wsod.toy_data import write_split
from tests.benchmarks.many_detections import DETECTIONS, write_foreign, write_run
from tests.benchmarks.run import PHOTO

TINY_FIT = ("MODEL.BACKBONE.TIMM_NAME", "test_vit", "MODEL.BACKBONE.WEIGHTS", "", "SOLVER.MIN_ITER", 1)


def measure(name, folder, *arguments):
    start = time.perf_counter()
    environment = os.environ | {"CPE_CACHE": str(folder / "cache")}
    command = [sys.executable, "-m", "cpe_wsod.cli", *map(str, arguments)]
    with open(folder / "log", "w") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log, env=environment).pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    seconds, gb = time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{arguments[0]:10} {name:14} {seconds:6.1f} s {gb:5.2f} GB ({cpu:.1f} s of CPU)", flush=True)


def commands(folder, data):
    """Each finds in the cache what those before it left there."""
    run, once = folder / "run", ("SOLVER.EPOCHS", 1, "INPUT.SIDES_TRAIN", 160, "INPUT.SIDES_TEST", 160)
    yield "check", data
    yield "proposals", data, "--output", folder / "boxes.store"
    yield "fit", data, "--output", folder / "fit", "--config", "fit_no_masks.yaml", "--set", *TINY_FIT, *once
    yield (
        *("train", "--config-file", "demo.yaml", "DATASETS.TRAIN", data, "DATASETS.TEST", data),
        *("OUTPUT_DIR", run, "SOLVER.MAX_ITER", 10**6, *once),
    )
    yield "score", data, next(run.glob("eval/*/detections.json"))
    yield "report", run
    yield "predict", run, data, "--output", folder / "found"
    yield "export", run, data, "--format", "coco", "--output", folder / "boxes"


def many_detections(images, classes):
    print(f"{images * DETECTIONS:,} detections of {classes:,} classes in {images:,} images")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at its parent's
            pool.submit(write_run, folder, images, classes).result()
        write_foreign(folder)
        evaluation = folder / "run/eval/val"
        measure("COCO, ours", folder, "score", folder / "coco.json", evaluation / "detections.json", "--json")
        (folder / "log").rename(evaluation / "scores.json")
        measure("VOC, one line", folder, "score", folder / "val.txt", folder / "foreign.json", "--errors")
        measure("nothing saved", folder, "report", folder / "run")


def many_images(count):
    """`cpe predict` holds only its list of files, so its memory should hardly grow with their number."""
    tiny = ("INPUT.SIDES_TEST", 32, "WSOD.DENSEDETECTOR.CANDIDATES", 2, "WSOD.DENSEDETECTOR.REFINE_PASSES", 0)
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as pool:
        folder, file = Path(name), io.BytesIO()
        run = pool.submit(_tiny_run, folder / "run", tiny).result()
        Image.open(PHOTO).resize((32, 32)).save(file, "JPEG", comment=b"0" * 16)
        for size in (count // 20, count):
            (photos := folder / f"photos{size}").mkdir()
            for i in range(size):  # they differ, or else the cache would answer
                (photos / f"{i}.jpg").write_bytes(
                    file.getvalue().replace(b"0" * 16, b"%8d%8d" % (size, i), 1)
                )
            measure(f"{size:,} images", folder, "predict", run, photos, "--output", folder / f"out{size}")


def _tiny_run(folder, options):
    from tests.untrained import untrained_run  # not at the top: a child's peak memory starts at its parent's

    return untrained_run(folder, *TINY_FIT, *options)


def every_command():
    for name, count in (("10 images", 10), ("4,000 images", 4000), ("10, one 12 MP", 10)):
        with tempfile.TemporaryDirectory() as folder:
            data = write_split(Path(folder), "all", count, seed=0)
            if "MP" in name:
                Image.open(PHOTO).resize((4000, 3000)).save(Path(folder) / "JPEGImages/all_0000.jpg")
            for arguments in commands(Path(folder), data):
                measure(name, Path(folder), *arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detections-only", action="store_true")
    parser.add_argument("--images", type=int, default=100_000, help="of 100 detections each")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--predict-only", action="store_true", help="only the memory of cpe predict")
    args = parser.parse_args()
    if args.predict_only:
        return many_images(args.images)
    if not args.detections_only:
        every_command()
        many_images(args.images)
    many_detections(args.images, args.classes)


if __name__ == "__main__":
    main()
