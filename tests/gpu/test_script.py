"""The parts of tests/gpu.sh that need no GPU."""

import sys
import zipfile

from tests.gpu import carry
from tests.gpu.run import run_steps


def test_steps_go_on_after_one_fails_and_after_one_hangs(tmp_path):
    programs = {
        "fails": "print('why'); exit(3)",
        "hangs": "import time; time.sleep(60)",
        "works": "print('done')",
    }
    commands = {
        name: [sys.executable, "-S", "-c", f"from sys import exit; {x}"] for name, x in programs.items()
    }
    assert not run_steps(commands, None, 4.5, tmp_path)
    results = [line.partition(" s  ")[2] for line in (tmp_path / "summary.txt").read_text().splitlines()]
    assert results == ["FAIL with status 3", "FAIL at its time limit", "pass"]
    assert (tmp_path / "log.txt").read_text().split() == ["why", "done"]
    assert run_steps({"works": commands["works"]}, None, 30, tmp_path)


def test_dependencies_are_followed_and_those_of_torch_are_left():
    needed = carry.needed()
    assert {"yacs", "fvcore", "tokenizers", "filelock"} <= needed
    assert not {"torch", "numpy", "sympy", "llvmlite", "ruff"} & needed


def test_a_package_that_is_too_large_stays_behind_with_its_dependencies():
    assumed = carry.assumed_to_fit(dict.fromkeys(carry.needed(), 1) | {"transformers": carry.LIMIT})
    assert assumed == [*carry.ASSUMED, "transformers"]
    assert "tokenizers" not in carry.needed(assumed)


def test_only_missing_or_outdated_packages_are_unpacked(tmp_path, monkeypatch):
    versions = {"filelock": "3.0", "tabulate": "0.9.0", "rich": "1.0", "pi-heif": None}
    monkeypatch.setattr(carry, "installed_version", versions.get)
    for module in ("filelock", "tabulate", "rich", "pi_heif"):
        with zipfile.ZipFile(tmp_path / f"{module}-9-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{module}.py", "")
    (site := tmp_path / "site").mkdir()
    assert carry.unpack(site, tmp_path) == ["filelock", "pi-heif"]
    assert sorted(path.name for path in site.glob("*.py")) == ["filelock.py", "pi_heif.py"]
    assert (site / "cpe_wsod/demo.py").is_file()
