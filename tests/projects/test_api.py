"""Python has what the command line has, and behaves as a library."""

import json
import logging
import pkgutil
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

import cpe_wsod
from cpe_wsod import InputError
from cpe_wsod.cli import main
from tests.runs import assert_identical, contents
from tests.tiny_fit import TINY_FIT, TINY_FIT_OPTIONS


def global_state():
    loggers = [logging.getLogger(name) for name in ("", "cpe_wsod", "detectron2", "detectron2_ext")]
    return (
        [(list(logger.handlers), logger.level, logger.propagate) for logger in loggers],
        (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        (torch.get_num_threads(), torch.is_grad_enabled()),
    )


@pytest.fixture
def unchanged_state(monkeypatch):
    """Call it after a library call. The caller has a logger and a seed that training would replace."""
    monkeypatch.setattr(logging.getLogger("detectron2_ext"), "handlers", [logging.NullHandler()])
    monkeypatch.setattr(logging.getLogger("detectron2_ext"), "propagate", True)
    torch.manual_seed(12345)

    def check(call):
        before = global_state()
        result = call()
        assert global_state() == before
        return result

    return check


@pytest.fixture(scope="module")
def detector(toy, tmp_path_factory):
    run = tmp_path_factory.mktemp("api") / "run"
    return cpe_wsod.fit(toy["train"], run, val=toy["val"], seed=2, options=TINY_FIT_OPTIONS)


def cpe(*args):
    main(list(map(str, args)))


def test_importing_the_package_and_its_functions_loads_nothing_heavy():
    script = (
        "import sys, cpe_wsod as c\n"
        "[getattr(c, name) for name in c.__all__ if name not in ('Detector', 'Prediction')]\n"
        "assert 'torch' not in sys.modules and 'numba' not in sys.modules\n"
        "assert callable(c.report.write_page)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_submodule_can_shadow_an_exported_name():
    assert not {module.name for module in pkgutil.iter_modules(cpe_wsod.__path__)} & set(cpe_wsod.__all__)
    assert all(hasattr(cpe_wsod, name) for name in cpe_wsod.__all__)


def test_check_gives_the_commands_findings_and_lists_errors(toy, tmp_path, capsys):
    cpe("check", toy["val"], "--json")
    findings = cpe_wsod.check(toy["val"])
    assert findings == json.loads(capsys.readouterr().out)
    assert (findings["images"], findings["errors"]) == (5, [])
    (tmp_path / "a.jpg").write_text("no image")
    (tmp_path / "tags.csv").write_text("image,tags\na.jpg,cat\n")
    assert "a.jpg" in cpe_wsod.check(tmp_path / "tags.csv")["errors"][0]


def test_fit_gives_the_commands_detector(detector, toy, tmp_path):
    cpe("fit", toy["train"], "--output", tmp_path, "--seed", 2, "--set", *TINY_FIT)
    assert_identical(detector.run, tmp_path)
    assert isinstance(detector, cpe_wsod.Detector) and (detector.run / "report.html").exists()
    assert detector.classes == ("bluebill", "goldcrest", "redcap")


def test_fit_leaves_the_callers_state_also_when_it_fails(unchanged_state, toy, tmp_path):
    options = TINY_FIT_OPTIONS | {"SOLVER": {"BASE_LR": 0.002}}
    fitted = unchanged_state(lambda: cpe_wsod.fit(str(toy["train"]), str(tmp_path), options=options))
    assert fitted.cfg.SOLVER.BASE_LR == 0.002
    before = global_state()
    with pytest.raises(InputError, match="SEED was 0 and is 1"):
        cpe_wsod.fit(toy["train"], tmp_path, seed=1)
    assert global_state() == before


def test_train_leaves_the_callers_state_and_evaluates_again(unchanged_state, options, toy, tmp_path):
    changes = dict(zip(options[::2], options[1::2], strict=True)) | {"DATASETS.TEST": [toy["val"]]}
    run = unchanged_state(lambda: cpe_wsod.train("voc07.yaml", options=changes))
    assert run == tmp_path / "run"
    scores = (run / "eval/val/scores.json").read_text()
    (run / "eval/val/scores.json").unlink()
    assert cpe_wsod.train(run / "config.yaml", eval_only=True) == run
    assert (run / "eval/val/scores.json").read_text() == scores


def test_predicting_and_scoring_match_the_commands(detector, unchanged_state, toy, tmp_path, capsys):
    written = unchanged_state(lambda: cpe_wsod.predict_images(detector, toy["val"], tmp_path / "a"))
    cpe("predict", detector.run, toy["val"], "--output", tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert (written.path, written.images, written.skipped) == (tmp_path / "a/detections.json", 5, ())

    capsys.readouterr()
    cpe("score", toy["val"], written.path, "--json", "--errors")
    scores = cpe_wsod.score(toy["val"], written.path, errors=True)
    assert scores == json.loads(capsys.readouterr().out) and scores["errors"].keys() == {"best", "ranked"}
    stored = json.loads((detector.run / "eval/val/scores.json").read_text())
    assert scores["mAP"] == pytest.approx(stored["mAP"])


def test_exporting_matches_the_command(detector, unchanged_state, toy, tmp_path):
    written = unchanged_state(
        lambda: cpe_wsod.export_boxes(detector, toy["val"], str(tmp_path / "a"), format="coco")
    )
    cpe("export", detector.run, toy["val"], "--format", "coco", "--output", tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert written.boxes == len(json.loads(written.path.read_text())["annotations"]) > 0


def test_the_report_is_the_commands(detector, capsys):
    (detector.run / "report.html").unlink()
    table = cpe_wsod.report_runs(str(detector.run), format="csv")
    assert (detector.run / "report.html").exists()
    cpe("report", detector.run, "--format", "csv")
    assert capsys.readouterr().out == table + "\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpe_wsod.check("missing.csv"), r"missing\.csv"),
        (lambda: cpe_wsod.fit("missing.csv", "run"), r"missing\.csv"),
        (lambda: cpe_wsod.fit("tags.csv", "run", options={"SOLVER.EPOCH": 1}), "mean SOLVER.EPOCHS"),
        (lambda: cpe_wsod.fit("tags.csv", "run", device="gpu"), "must be auto, cpu"),
        (lambda: cpe_wsod.train("missing.yaml"), r"missing\.yaml"),
        (lambda: cpe_wsod.train("voc07.yaml", resume=True, overwrite=True), "exclude each other"),
        (lambda: cpe_wsod.predict_images("run", [], "out"), "no images"),
        (lambda: cpe_wsod.predict_images("run", "a.jpg", "out"), "not a run folder"),
        (lambda: cpe_wsod.export_boxes("run", "tags.csv", "out", format="xml"), "coco, voc, yolo"),
        (lambda: cpe_wsod.score("missing.json", "detections.json"), r"missing\.json"),
        (lambda: cpe_wsod.report_runs("run"), "not a run folder"),
        (lambda: cpe_wsod.report_runs([]), "no run folder"),
        (lambda: cpe_wsod.report_runs("run", format="html"), "markdown, csv, latex"),
    ],
)
def test_bad_input_raises_an_input_error(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        call()
