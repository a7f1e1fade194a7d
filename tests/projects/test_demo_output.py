"""The demo compares two runs. It replaces an earlier demo, and nothing else."""

import json

import pytest
from PIL import Image

from cpe_wsod import demo
from cpe_wsod.toy_data import write_split
from detectron2_ext import runs
from detectron2_ext.utils.errors import InputError
from tests.runs import contents


@pytest.mark.parametrize("name", ["ImageSets/Main/train.txt", "Annotations/train_0001.xml", "train_0001.jpg"])
def test_generated_data_replaces_only_itself(name, tmp_path):
    for _ in range(2):
        write_split(tmp_path, "train", 2, seed=0)
    if name.endswith(".jpg"):
        Image.new("RGB", (160, 120)).save(tmp_path / "JPEGImages" / name)
    else:
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not generated files"):
        write_split(tmp_path, "train", 2, seed=0)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("run", demo.RUNS)
def test_another_run_or_picture_is_refused(run, tmp_path):
    (tmp_path / "none.json").write_text("[]")
    split = write_split(tmp_path / "data", "a", 3, 0)
    demo.draw(split, [("None", tmp_path / "none.json")], tmp_path / "detections.png")
    demo.check_output(tmp_path)
    Image.new("RGB", (9, 9)).save(tmp_path / "detections.png")
    with pytest.raises(InputError, match="not the demo's picture"):
        demo.check_output(tmp_path)
    (tmp_path / run).mkdir()
    (tmp_path / run / "config.yaml").write_text("RUN_FORMAT: 1\nDATASETS: {CLASSES: [cat]}")
    with pytest.raises(InputError, match="a run that is not the demo's"):
        demo.check_output(tmp_path)


def test_it_prints_two_runs_that_differ_only_in_the_plugin(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "write_split", lambda folder, name, _, seed: write_split(folder, name, 8, seed))
    options = ["SEED", "7", "SOLVER.MAX_ITER", "2", "WSOD.CPE.T", "3", "MODEL.DEVICE", "cpu"]
    monkeypatch.setattr("sys.argv", ["demo", "--output", str(tmp_path), *options])
    demo.main()
    folders = tmp_path / "run_without_cpe", tmp_path / "run"
    without, with_cpe = map(runs.settings, folders)
    assert {key for key in without if without[key] != with_cpe[key]} - {"OUTPUT_DIR"} == {"WSOD.PLUGINS"}
    assert (with_cpe["SEED"], with_cpe["WSOD.CPE.T"]) == (7, 3)
    rows = capsys.readouterr().out.splitlines()[-3:-1]
    for row, method, folder in zip(rows, ("OICR", "OICR + CPE"), folders, strict=True):
        scores = json.loads((folder / "eval/unseen/scores.json").read_text())
        assert row.rsplit(None, 2) == [method, f"{scores['mAP']:.1f}", f"{scores['CorLoc']:.1f}"]
    demo.check_output(tmp_path)
