"""Which recipe a fit follows: the default, --config, or that of the run in the folder."""

import shutil
from unittest.mock import patch

import pytest

from cpe_core.parts import PARTS
from cpe_wsod import CONFIGS
from cpe_wsod.api import fitting
from cpe_wsod.cli import main
from detectron2_ext import runs
from detectron2_ext.config import plugins
from tests.runs import TINY, train
from tests.tiny_fit import TINY_FIT


@pytest.fixture
def fit(toy, tmp_path):
    def call(*flags):
        main(["fit", str(toy["train"]), "--output", str(tmp_path / "run"), *map(str, flags)])
        return runs.settings(tmp_path / "run")

    return call


@pytest.fixture
def other_recipe(tmp_path):
    (path := tmp_path / "other.yaml").write_text(
        f"_BASE_: {CONFIGS / 'fit.yaml'}\nSOLVER: {{BASE_LR: 0.123}}"
    )
    return path


def test_a_run_keeps_its_recipe_and_seed_when_the_default_changes(fit, other_recipe, monkeypatch):
    before = fit("--seed", 3, "--device", "cpu", "--set", *TINY_FIT)
    assert before["MODEL.DEVICE"] == "cpu" and before["SEED"] == 3
    monkeypatch.setattr(fitting, "DEFAULT_RECIPE", other_recipe)
    assert fit("--set", "SOLVER.MIN_ITER", 3) == before | {"SOLVER.MIN_ITER": 3, "MODEL.DEVICE": "auto"}
    with pytest.raises(SystemExit, match="SEED was 3 and is 4"):
        fit("--seed", 4)
    with pytest.raises(SystemExit, match=r"BASE_LR was \S+ and is 0.123"):
        fit("--config", other_recipe, "--seed", 3, "--set", *TINY_FIT)
    again = fit("--overwrite", "--set", *TINY_FIT)
    assert (again["SOLVER.BASE_LR"], again["SEED"]) == (0.123, 0)


def test_an_unfinished_replacement_is_the_run_to_resume(fit, other_recipe, monkeypatch):
    fit("--set", *TINY_FIT)
    with monkeypatch.context() as killed, pytest.raises(SystemExit, match="130"):
        killed.setattr(runs, "promote_replacement", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        fit("--overwrite", "--config", other_recipe, "--set", *TINY_FIT)
    assert fit()["SOLVER.BASE_LR"] == 0.123


def test_a_config_may_be_a_packaged_name(fit):
    assert fit("--config", "methods/wsddn.yaml", "--set", *TINY)["WSOD.HEAD"] == "MIL"
    with pytest.raises(SystemExit, match=r"no such config file.*fit\.yaml"):
        fit("--config", "missing.yaml")


def test_a_run_of_cpe_train_is_not_taken_over(fit, options):
    folder, _ = train(options)
    with pytest.raises(SystemExit, match="was started with other settings"):
        fit()
    assert (folder / "eval/val/scores.json").exists()


def test_a_stored_plugin_needs_trust_unless_the_command_names_the_same_code(fit, tmp_path):
    ran, plugin = tmp_path / "ran", tmp_path / "mine.py"
    plugin.write_text(f"open({str(ran)!r}, 'w').close()")
    with patch.dict(PARTS), patch.object(plugins, "_imported", set()):
        for _ in range(2):
            assert fit("--set", *TINY_FIT, "IMPORTS", plugin)["IMPORTS"] == ["plugins/0/mine.py"]
        ran.unlink()
        plugins._imported.clear()
        for flags in ((), ("--set", "IMPORTS", shutil.copy(CONFIGS.parent / "packaged.py", tmp_path))):
            with pytest.raises(SystemExit, match="--trust-code"):
                fit(*flags)
        assert not ran.exists()
        fit("--trust-code")
        assert ran.exists()
