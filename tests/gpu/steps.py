"""The steps of tests/gpu.sh. Each takes the device, a scratch folder and the results' folder.

All weights are random. On the CPU the models are tiny too.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

import cpe_wsod
from cpe_wsod.toy_data import write_split
from detectron2_ext.builders.hardware import gpu_problem
from detectron2_ext.config import load_config, load_run_config
from detectron2_ext.data.drawn_boxes import load_drawn_boxes
from detectron2_ext.engine import comm
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.run import Mode, run
from tests.runs import ROOT, TINY, train, weights
from tests.tiny_fit import TINY_FIT

SHORT_FIT = ["MODEL.BACKBONE.WEIGHTS", "", "MODEL.MASKS.WEIGHTS", "", "SOLVER.MIN_ITER", "100"]


def python(*args, **variables):
    subprocess.run([sys.executable, "-m", *map(str, args)], check=True, env=os.environ | variables)


def pictures(work, count):
    """A training and a validation split."""
    return write_split(work / "data", "train", count, seed=0), write_split(work / "data", "val", 4, seed=1)


def device_tests(device, work, out):
    """The tests that are skipped without a GPU. On the CPU, their twins."""
    files = [
        file
        for file in ROOT.glob("tests/**/test_*.py")
        if re.search(rb'"no GPU"|\bDEVICES\b', file.read_bytes())
    ]
    python("pytest", "-k", device, "-p", "no:cacheprovider", *sorted(files))


def demo(device, work, out):
    python("cpe_wsod.demo", "--output", work, "MODEL.DEVICE", device, "MODEL.PRECISION", "auto")
    shutil.copyfile(work / "detections.png", out / "demo.png")
    score = json.loads((work / "run/eval/unseen/scores.json").read_bytes())["mAP"]
    assert score >= 90, f"the demo reached {score:.1f} mAP"


def _share_device(rank, options, url):
    """One of two processes on one device. NCCL would refuse that, so they use gloo."""
    with comm.connected(url, rank, 2, on_gpu=False):
        run(load_config("voc07.yaml", options, cpe_wsod.CONFIGS), Mode())


def processes(device, work, out):
    """Two processes must change the weights as one does."""
    seen, unseen = pictures(work, 12)
    options = [*TINY, "MODEL.DEVICE", device, "DATASETS.TRAIN", str(seen), "DATASETS.TEST", str(unseen)]
    options += ["SOLVER.BASE_LR", "0.02", "OUTPUT_DIR", str(work / "two")]
    if device == "cuda" and torch.cuda.device_count() > 1:
        python("cpe_wsod.cli", "train", "--config-file", "voc07.yaml", "--num-gpus", 2, *options)
    else:
        print("Without two GPUs, NCCL is not tested.")
        torch.multiprocessing.spawn(_share_device, (options, (work / "meet").as_uri()), 2)
    folder, _ = train(options, "OUTPUT_DIR", work / "one")
    states = build_model(load_run_config(folder)).state_dict(), weights(folder), weights(work / "two")
    first, one, two = (torch.cat([x.flatten().cpu() for x in state.values()]) for state in states)
    error = float((two - one).norm() / (one - first).norm())
    print(f"The two runs differ by {error:.1e} of the weights' change.")
    assert error < 0.02  # a GPU adds gradients in no fixed order, and convolves in TF32


def fit(device, work, out, boxed=0):
    """`cpe fit`, with drawn boxes for the first `boxed` images, and then `cpe predict`."""
    seen, unseen = pictures(work, 8 if device == "cpu" else 40)
    flags = ["--val", unseen, "--device", device, "--set", *(TINY_FIT if device == "cpu" else SHORT_FIT)]
    if boxed:
        seen.with_stem("boxed").write_text("\n".join(seen.read_text().split()[:boxed]))
        flags += ["--boxes", seen.with_stem("boxed")]
    python("cpe_wsod.cli", "fit", seen, "--output", work / "run", *flags)
    assert bool(load_drawn_boxes(work / "run")) == bool(boxed)
    python(
        "cpe_wsod.cli", "predict", work / "run", unseen, "--device", device, "--output", work / "predicted"
    )
    assert json.loads((work / "predicted/detections.json").read_bytes()), "nothing was detected"


def bench(device, work, out):
    flags = ["--devices", device, "--model-only", "--weights", "", "--output", out / "bench.json"]
    python("tests.benchmarks.run", *flags, BENCH_OPTIONS=json.dumps(TINY if device == "cpu" else []))


def main(name, device, scratch, out):
    if device == "cuda" and (problem := gpu_problem()):
        sys.exit(f"error: {problem}. Pass --cpu to run the steps on the CPU")
    hardware = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"\n== {name}, on {hardware} with torch {torch.__version__}")
    steps = {"tests": device_tests, "demo": demo, "processes": processes, "fit": fit, "bench": bench}
    steps["fit-boxes"] = partial(fit, boxed=4)
    try:
        steps[name](device, Path(scratch, name), Path(out))
    except subprocess.CalledProcessError as error:  # it has printed why
        sys.exit(error.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
