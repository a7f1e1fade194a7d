"""Train each arm of a comparison on the same seeds, and print their paired differences from the first arm.

Runs go seed by seed, with one thread each. Give the command again to go on after a stop, or to add arms
or seeds: finished runs are only read. The default arms are OICR, the paper's CPE, and configs/readings/.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from tabulate import tabulate

from cpe_wsod import CONFIGS
from detectron2_ext import runs
from detectron2_ext.config import load_config
from detectron2_ext.config.files import differences
from detectron2_ext.engine.eval_sets import folder_names
from detectron2_ext.engine.run_folder import portable
from detectron2_ext.evaluation.evaluate import SCORES
from detectron2_ext.utils.dotted import dotted
from detectron2_ext.utils.errors import InputError, join_truncated, plain_errors

FROM_THE_DATA = ("DATASETS.CLASSES", "DATASETS.CATEGORY_IDS")  # a run fills these in


class Run(NamedTuple):
    """One arm on one seed."""

    folder: Path
    arguments: list[str]  # of `cpe train`
    scores: Path  # on the first of DATASETS.TEST; it exists once the run is finished


def default_arms():
    """Each arm's KEY VALUE options, by its name."""
    with_cpe = ["WSOD.PLUGINS", "[CPE]"]
    arms = {"oicr": ["WSOD.PLUGINS", "[]"], "cpe": with_cpe}
    for path in sorted(CONFIGS.glob("readings/*.yaml")):
        method = dotted({"WSOD": yaml.safe_load(path.read_bytes())["WSOD"]})
        arms[path.stem] = [*with_cpe, *(str(word) for pair in method for word in pair)]
    return arms


def plan(config, options, seed, folder):
    """Refuses wrong options, and a folder with other settings, whose run would not pair with the rest."""
    options = [*options, "SEED", str(seed), "OUTPUT_DIR", str(folder)]
    cfg = load_config(config, options, CONFIGS)
    if not cfg.DATASETS.TEST:
        raise InputError(f"{config}: DATASETS.TEST is empty, so there would be no scores to compare")
    changed = differences(folder / runs.CONFIG, portable(cfg)) if runs.settings(folder) else ()
    if changes := [text for key, text in changed if key not in FROM_THE_DATA]:
        raise InputError(
            f"{folder} was started with other settings: {join_truncated(changes, 5, '; ')}. "
            "Choose another --output, or another name for the arm"
        )
    scores = folder / runs.EVAL / folder_names(cfg)[0] / SCORES
    return Run(folder, ["--config-file", config, "--resume", *options], scores)


def train(run):
    """Returns whether it succeeded. Its progress is in the folder's log."""
    print(f"Training {run.folder}", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "cpe_wsod.cli", "train", *run.arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        print(f"{run.folder} failed:", *result.stderr.splitlines()[-10:], sep="\n", file=sys.stderr)
    return not result.returncode


def read_map(run):
    """VOC's mAP, or else AP50. NaN for a run that is not finished."""
    if not run.scores.exists():
        return np.nan
    scores = json.loads(run.scores.read_bytes())
    if (value := scores.get("mAP", scores.get("AP50"))) is None:
        raise InputError(f"{run.scores}: has no mAP. The first of DATASETS.TEST needs ground-truth boxes")
    return value


def table(maps, seeds):
    """`maps` has each arm's mAP by seed. A difference is taken on the seeds that both arms have finished."""
    (first, baseline), rows = next(iter(maps.items())), []
    for name, values in maps.items():
        gains = np.subtract(values, baseline)
        gains = gains[np.isfinite(gains)]
        gain = f"{gains.mean():+.1f}" if len(gains) else ""
        gain += f" ± {gains.std(ddof=1):.1f}" if len(gains) > 1 else ""
        cells = ("" if np.isnan(value) else f"{value:.1f}" for value in values)
        rows.append([name, *cells, "" if name == first else gain])
    headers = ["mAP", *(f"Seed {seed}" for seed in seeds), f"Minus {first}: mean ± standard deviation"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a path, or a packaged config's name")
    parser.add_argument(
        "--arm",
        action="append",
        nargs="+",
        metavar=("NAME", "KEY VALUE"),
        help="give it once for each arm, the baseline first. A default arm's name brings its options",
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE", help="options of all arms")
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="runs at a time; 0 only prints the table so far"
    )
    parser.add_argument("--output", type=Path, default=Path("output/paired"), help="gets ARM/seedN")
    args, known = parser.parse_args(arguments), default_arms()
    given = args.arm or [[name] for name in known]
    args.arms = {name: [*known.get(name, ()), *options] for name, *options in given}
    if len(args.arms) < len(given) or len(set(args.seeds)) < len(args.seeds):
        parser.error("an arm's name or a seed is given twice")
    if args.jobs < 0:
        parser.error("--jobs must be 0 or more")
    return args


def main(arguments=None):
    args = parse(arguments)
    planned = {
        (name, seed): plan(args.config, [*args.set, *options], seed, args.output / name / f"seed{seed}")
        for seed in args.seeds
        for name, options in args.arms.items()
    }
    missing = [run for run in planned.values() if args.jobs and not run.scores.exists()]
    with ThreadPoolExecutor(args.jobs or 1) as pool:
        succeeded = list(pool.map(train, missing))
    maps = {name: [read_map(planned[name, seed]) for seed in args.seeds] for name in args.arms}
    print(table(maps, args.seeds))
    if not all(succeeded):
        raise InputError(f"{succeeded.count(False)} of {len(missing)} runs failed")


if __name__ == "__main__":
    with plain_errors():
        main()
