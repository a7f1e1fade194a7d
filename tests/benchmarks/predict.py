"""Seconds a photo through `Detector` and `cpe predict`, in turn with the recipe and the code of 0.1.0.

The baseline is a fit_no_masks.yaml run on timm's backbone, one photo at a time. Each figure is the best
of a few rounds, and each call has an empty cache. Unless they are given, the runs have random weights and
the photos are generated.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
from PIL import Image

from cpe_wsod import Detector, predict_images
from cpe_wsod.toy_data import make_picture
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine import throughput
from detectron2_ext.engine.precompute import fill_caches
from tests.benchmarks.run import show
from tests.untrained import untrained_run

FULL_SIDE, SMALL_SIDE = 616, 448  # the second is for random weights, which choose none
LARGE_PHOTOS = 6


def best_times(jobs, rounds, folder):
    """Each job's least seconds on the clock and of CPU, taking them in turn after a round to warm up."""
    best = dict.fromkeys(jobs, (math.inf, math.inf))
    for number in range(rounds + 1):
        for name, job in jobs.items():
            with (
                tempfile.TemporaryDirectory(dir=folder) as scratch,
                patch.dict(os.environ, CPE_CACHE=scratch),
            ):
                start = clocks()
                job(Path(scratch) / "out")
                taken = clocks() - start
            if number:
                best[name] = np.minimum(best[name], taken)
    return best


def clocks():
    times = os.times()
    return np.array([time.perf_counter(), time.process_time() + times.children_user + times.children_system])


def at_side(run, device, side):
    """The run's detector at this side, or at its own for 0."""
    detector = Detector(run, device)
    if side:
        detector.mapper.choices = [(side, False)]
    return detector


def on_timm(run, device):
    """The run's detector, with timm's model in place of ours."""
    detector = Detector(run, device)
    backbone = detector.model.backbone
    model = timm.create_model(backbone.name, num_classes=0, dynamic_img_size=True)
    model.load_state_dict(backbone.model.state_dict())
    backbone.model = (
        model.requires_grad_(False).eval().to(detector.model.device, memory_format=torch.channels_last)
    )
    return detector


def one_at_a_time(job):
    def run(output):
        with patch.multiple(throughput, MAX_WORKERS=1, takes_batches=lambda _: False):
            job(output)

    return run


def ways(detector, photos):
    """The three ways in which users detect."""
    return {
        "photo": lambda _: [detector(photo) for photo in photos],
        "list": lambda _: detector(photos),
        "command": lambda output: predict_images(detector, photos, output, threshold=0.5),
    }


def features(detector, photos):
    """Filling the cache as `cpe fit` does, at the full side."""
    cfg = detector.cfg.clone()
    cfg.INPUT.update(SIDES_TRAIN=(FULL_SIDE,), ZOOM=1)
    items = detector.split(load_dataset(str(photos[0].parent)).untagged()).items()
    return lambda _: fill_caches(cfg, detector.model, items, [])


def floor_seconds(detector, photos):
    """The backbone's products alone, at the rate of one large product."""
    model = detector.model
    x, weight = (torch.randn(rows, 2048).to(model.device, model.dtype) for rows in (4096, 2048))
    times = []
    for _ in range(6):
        start = time.perf_counter()
        torch.nn.functional.conv2d(x[None, None].permute(0, 3, 1, 2), weight[..., None, None])[
            0, 0, 0, 0
        ].item()
        times.append(time.perf_counter() - start)
    views = [detector.load(photo)[0].views[0] for photo in photos]
    vit, width = model.backbone.model, model.channels
    tokens = np.array([math.prod(view.size) / model.stride**2 + vit.num_prefix_tokens for view in views])
    flops = len(vit.blocks) * (24 * tokens * width**2 + 4 * tokens**2 * width)
    return flops.mean() * min(times) / (2 * x.numel() * len(weight))


def write_photos(folder, dataset, count):
    """JPEGs as they are in the dataset, or generated ones of 640 x 480."""
    folder.mkdir()
    records, rng = dataset and load_dataset(dataset, boxes=False).records, np.random.default_rng(0)
    for i in range(min(count, len(records)) if records else count):
        if records:
            (folder / f"{i}{Path(records[i].path).suffix}").write_bytes(Path(records[i].path).read_bytes())
        else:
            make_picture(rng)[0].resize((640, 480)).save(folder / f"{i}.jpg", quality=90)
    return sorted(folder.iterdir())


def resized(photos, folder, size):
    """Copies with a sensor's noise, which makes 12 megapixels as large a file as a camera's."""
    folder.mkdir()
    noise = np.random.default_rng(0).integers(-5, 6, (*size[::-1], 1), dtype=np.int16)
    for i, photo in enumerate(photos):
        pixels = np.array(Image.open(photo).convert("RGB").resize(size)) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{i}.jpg", quality=93)
    return sorted(folder.iterdir())


def predict_rows(run=None, baseline_run=None, dataset=None, device="auto", side=0, count=12, rounds=3):
    """Yields each row's name and figures."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not run:
            run = untrained_run(folder / "run", "INPUT.SIDES_TEST", SMALL_SIDE)
        baseline = on_timm(baseline_run or untrained_run(folder / "old", config="fit_no_masks.yaml"), device)
        photos = write_photos(folder / "photos", dataset, count)
        detectors = {"chosen": at_side(run, device, side), "full": at_side(run, device, FULL_SIDE)}
        timed = partial(best_times, rounds=rounds, folder=folder)
        yield from _against_baseline(detectors, baseline, photos, timed)
        yield from _large_photos(detectors, photos[:LARGE_PHOTOS], folder, timed)

        command = [
            sys.executable,
            "-m",
            "cpe_wsod.cli",
            "predict",
            run,
            photos[0],
            "--device",
            device,
            "--output",
        ]
        shell = {
            "ours": lambda output: subprocess.run([*command, output], check=True, capture_output=True),
            "floor": lambda _: subprocess.run([sys.executable, "-c", "import torch"], check=True),
        }
        (seconds, cpu_seconds), (floor, _) = timed(shell).values()
        yield "predict_from_shell", {"seconds": seconds, "cpu_seconds": cpu_seconds, "floor_seconds": floor}


def _against_baseline(detectors, baseline, photos, timed):
    jobs = {(key, way): job for key, each in detectors.items() for way, job in ways(each, photos).items()}
    jobs["full", "features"] = features(detectors["full"], photos)
    old = ways(baseline, photos) | {"features": features(baseline, photos)}
    jobs |= {("baseline", way): one_at_a_time(old[way]) for way in ("photo", "command", "features")}
    times = {key: np.divide(taken, len(photos)) for key, taken in timed(jobs).items()}
    times["baseline", "list"] = times["baseline", "photo"]  # 0.1.0 took no lists
    floors = {key: floor_seconds(detector, photos) for key, detector in detectors.items()}
    for (key, way), (seconds, cpu_seconds) in times.items():
        if key != "baseline":
            old_seconds, old_cpu_seconds = times["baseline", way]
            yield (
                f"predict_{key}_{way}",
                {
                    "side": detectors[key].mapper.choices[-1][0],
                    "speedup": old_seconds / seconds,
                    "cpu_speedup": old_cpu_seconds / cpu_seconds,
                    "seconds": seconds,
                    "baseline_seconds": old_seconds,
                    "floor_seconds": floors[key],
                },
            )


def _large_photos(detectors, photos, folder, timed):
    sizes = {"large": (4000, 3000), "small": (640, 480)}
    files = {kind: resized(photos, folder / kind, size) for kind, size in sizes.items()}
    megabytes = np.mean([path.stat().st_size for path in files["large"]]) / 1e6
    for key, detector in detectors.items():
        for way in ("list", "command"):
            large, small = timed(
                {kind: ways(detector, files[kind])[way] for kind in sizes}, rounds=2
            ).values()
            ratio, cpu_ratio = large / small
            figures = {"times_small": ratio, "cpu_times_small": cpu_ratio, "seconds": large[0] / len(photos)}
            yield f"12mp_{key}_{way}", figures | {"megabytes": megabytes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", help="a run of the default recipe")
    parser.add_argument("--baseline-run", help="a run of fit_no_masks.yaml on the same data")
    parser.add_argument("--dataset", help="real photos")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--side", type=int, default=0, help="in place of the side that the run chose")
    parser.add_argument("--count", type=int, default=12, help="of photos")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name, figures in predict_rows(**vars(args)):
        show(name, figures)


if __name__ == "__main__":
    main()
