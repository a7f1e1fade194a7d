import json
import os
from math import nan

import pytest

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.utils.errors import InputError
from tests.benchmarks import paired


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def test_differences_are_paired_on_the_seeds_that_both_arms_have():
    maps = {"a": [30, 40, 20], "b": [31, 43, 25], "c": [nan, 38, nan], "d": [nan, nan, nan]}
    assert cells(paired.table(maps, [0, 1, 2])) == [
        ["a", "30.0", "40.0", "20.0", ""],
        ["b", "31.0", "43.0", "25.0", "+3.0 ± 2.0"],
        ["c", "", "38.0", "", "-2.0"],
        ["d", "", "", "", ""],
    ]


@pytest.mark.parametrize("name", ["projection", "class_maps"])
def test_a_default_arm_has_its_readings_config(name):
    arm = load_config("voc07.yaml", paired.default_arms()[name], CONFIGS)
    assert arm.WSOD == load_config(f"readings/{name}.yaml", packaged=CONFIGS).WSOD


def test_it_trains_only_what_is_missing_and_refuses_other_settings(
    options, toy, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # a run stores its datasets' paths in another spelling
    options = [*options, "DATASETS.TRAIN", os.path.relpath(toy["train"])]

    def run(*more):
        common = ["--seeds", "4", "--output", str(tmp_path), "--set", *options, "SOLVER.MAX_ITER", "2"]
        paired.main(["voc07_conv5.yaml", "--arm", "oicr", *common, *more])
        printed = capsys.readouterr()
        return cells(printed.out), printed.err.count("Training ")

    assert run("--jobs", "0") == ([["oicr", "", ""]], 0)
    assert run()[1] == 1
    rows, trained = run("--arm", "cpe")
    oicr, cpe = (
        json.loads((tmp_path / name / "seed4/eval/val/scores.json").read_text())["mAP"]
        for name in ("oicr", "cpe")
    )
    assert trained == 1 and rows == [["oicr", f"{oicr:.1f}", ""], ["cpe", f"{cpe:.1f}", f"{cpe - oicr:+.1f}"]]
    with pytest.raises(InputError, match=r"other settings: SOLVER\.BASE_LR"):
        run("SOLVER.BASE_LR", "0.5")
