"""Configs from run folders: their format, their paths and their code."""

import py_compile
from pathlib import Path

import pytest

from cpe_wsod.cli import main
from detectron2_ext.config import load_config, load_run_config
from detectron2_ext.config.files import has_only_own_code
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import without_home

REFUSAL = r"mine\.py.*--trust-code.*trust_code=True"


@pytest.fixture
def run(tmp_path):
    """A folder with a plug-in file, mine.py, which writes the file `ran`."""
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    (tmp_path / "base.yaml").write_text("IMPORTS: [mine.py]")
    return tmp_path


@pytest.mark.parametrize(("version", "stretched"), [(1, False), (2, True)])
def test_a_run_of_format_1_does_not_stretch_16_bit_files(version, stretched, run):
    (run / "config.yaml").write_text(f"RUN_FORMAT: {version}")
    cfg = load_run_config(run)
    assert cfg.RUN_FORMAT == 2 and cfg.INPUT.STRETCH_16_BIT is stretched


@pytest.mark.parametrize("text", ["IMPORTS: [mine.py]", "_BASE_: base.yaml"])
@pytest.mark.parametrize("file", ["config.yaml", "child.yaml"])
def test_a_runs_code_needs_trust(file, text, run):
    (run / "config.yaml").write_text(f"RUN_FORMAT: 1\n{text}")
    (run / "child.yaml").write_text("_BASE_: config.yaml")
    with pytest.raises(InputError, match=REFUSAL):
        load_config(run / file)
    assert not (run / "ran").exists()
    load_config(run / file, trust_code=True)
    assert (run / "ran").exists()
    assert not has_only_own_code(run / file)  # trust is for one command


@pytest.mark.parametrize("text", ["IMPORTS: [mine.py]", "_BASE_: base.yaml"])
def test_a_run_without_a_format_needs_trust_too(text, run):
    (run / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=REFUSAL):
        load_run_config(run)
    assert not (run / "ran").exists()
    load_run_config(run, trust_code=True)
    assert (run / "ran").exists()


def test_code_is_the_users_own_once_their_config_has_run_those_bytes(run):
    (run / "copy.py").write_bytes((run / "mine.py").read_bytes())
    (run / "config.yaml").write_text("RUN_FORMAT: 2\nIMPORTS: [copy.py]")
    assert not has_only_own_code(run / "config.yaml")
    load_config(run / "base.yaml")
    assert (run / "ran").exists() and has_only_own_code(run / "config.yaml")
    (run / "copy.py").write_text((run / "mine.py").read_text() + "x = 1\n")
    assert not has_only_own_code(run / "config.yaml")


@pytest.mark.parametrize("command", [["train"], ["submit", "--dry-run"]])
@pytest.mark.parametrize("trust", ["flag", "own"])
def test_commands_take_trusted_code_and_the_users_own(command, trust, run, monkeypatch):
    monkeypatch.setattr("detectron2_ext.engine.launch.run", lambda cfg, mode: None)
    (run / "config.yaml").write_text("RUN_FORMAT: 2\nIMPORTS: [mine.py]")
    command = [*command, "--config-file", str(run / "config.yaml"), "--eval-only"]
    with pytest.raises(SystemExit, match=REFUSAL):
        main(command)
    assert not (run / "ran").exists()
    if trust == "own":
        load_config(run / "base.yaml")
    main(command + ["--trust-code"] * (trust == "flag"))
    assert (run / "ran").exists()


def test_the_source_runs_and_not_bytecode_beside_it(run):
    source = (run / "mine.py").read_text()
    (run / "mine.py").write_text("stale = True")
    py_compile.compile(run / "mine.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    (run / "mine.py").write_text(source)
    load_config(run / "base.yaml")
    assert (run / "ran").exists()


def test_paths_lose_the_home_folder_and_get_it_back(run, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    text = "MODEL: {WEIGHTS: /home/ann/a.pth, BACKBONE: {WEIGHTS: /home/ann/b}}\nWSOD: {TEACHER: /home/ann}"
    assert without_home(text) == text.replace("/home/ann", "~")
    others = "/home/anna/x /home/ann.old /mnt/home/ann/x"
    assert without_home(others) == others
    (run / "config.yaml").write_text(without_home(text).replace("~}", "'~'}"))
    monkeypatch.setenv("HOME", "/home/bo")
    cfg = load_run_config(run)
    paths = (cfg.MODEL.WEIGHTS, cfg.MODEL.BACKBONE.WEIGHTS, cfg.WSOD.TEACHER)
    assert tuple(map(Path, paths)) == (Path("/home/bo/a.pth"), Path("/home/bo/b"), Path("/home/bo"))
