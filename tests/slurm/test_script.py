"""What --dry-run prints. It needs neither SLURM nor data."""

import subprocess
import sys

import pytest

from tests.runs import ROOT


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def directives(script):
    rows = (line.removeprefix("#SBATCH --") for line in script.splitlines() if line.startswith("#SBATCH"))
    return {name: value for name, _, value in (row.partition("=") for row in rows)}


def folders(script, tmp_path):
    return [line.partition(f"{tmp_path}/")[2] for line in script.splitlines() if line.startswith("# run ")]


def test_the_script_asks_for_four_gpus_and_nothing_about_the_site(tmp_path):
    command = [sys.executable, ROOT / "slurm/submit.py", "--config-file", "voc07.yaml", "--dry-run"]
    found = directives(subprocess.check_output(command, text=True, env={"PATH": ""}))
    assert found.pop("output").startswith(f"{tmp_path}/output/voc07/slurm/")
    assert found == {
        **{"nodes": "1", "ntasks-per-node": "4", "gpus-per-node": "4", "job-name": "voc07"},
        **{"requeue": "", "signal": "USR2@180", "open-mode": "append"},
    }
    assert not list(tmp_path.iterdir())


def test_flags_change_and_remove_the_cluster_files_options(submit):
    flags = ["--cluster", ROOT / "slurm/cluster.yaml", "--partition", "big", "--account", ""]
    flags += ["--sbatch", "mem=", "--sbatch", "exclusive", "--sbatch", "job_name=", "--sbatch", "qos=low"]
    script = submit("--dry-run", *flags, "--num-machines", 2, "--num-gpus", 2)
    found = directives(script)
    assert not {"account", "mem", "job-name"} & found.keys()
    expected = {"partition": "big", "time": "24:00:00", "exclusive": "", "qos": "low", "nodes": "2"}
    assert (expected | {"ntasks-per-node": "2", "gpus-per-node": "2"}).items() <= found.items()
    assert "--cpus-per-task=8" in script.partition("\nsrun ")[2]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--sbatch", "gpus-per-node=a100:4"], "a100:4"),
        (["--sbatch", "gres=tmp:10G"], "4"),
        (["--sbatch", "gres=gpu:4"], None),
        (["--sbatch", "gpus-per-node="], None),
        (["MODEL.DEVICE", "cpu"], None),
    ],
)
def test_gpus_are_asked_for_once(arguments, expected, submit):
    assert directives(submit("--dry-run", *arguments)).get("gpus-per-node") == expected


@pytest.mark.parametrize(
    "option", ["gres=gpu:4", "gres=gpu:a100:2,tmp:1G,gpu:v100:2", "gpus-per-node=a100:8", "gpus=8"]
)
def test_enough_gpus_are_accepted(option, submit):
    assert f"--{option}" in submit(
        "--dry-run", "--num-machines", 2, "--sbatch", option, "SOLVER.IMS_PER_BATCH", 8
    )


@pytest.mark.parametrize(("each", "all_four"), [("1", "4"), ("a100:2", "a100:8")])
def test_gpus_for_each_task_are_asked_for_by_the_node(each, all_four, submit):
    found = directives(submit("--dry-run", "--sbatch", f"gpus-per-task={each}"))
    assert found["gpus-per-node"] == all_four and "gpus-per-task" not in found
    bound = directives(submit("--dry-run", "--sbatch", f"gpus-per-task={each}", "--sbatch", "gpu-bind=none"))
    assert bound["gpus-per-task"] == each and "gpus-per-node" not in bound


def test_a_cpu_build_is_not_sent_to_gpus(submit, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    with pytest.raises(SystemExit, match="is a CPU build"):
        submit()


def test_an_option_may_be_for_only_some_values_of_a_varied_key(submit, tmp_path):
    flags = ("--dry-run", "--vary", "WSOD.PLUGINS", "[]", "CPE", "--", "WSOD.CPE.T", 2)
    assert len(folders(submit(*flags, config="methods/oicr.yaml"), tmp_path)) == 2


def test_setup_runs_before_the_tasks(submit, tmp_path):
    (tmp_path / "site.yaml").write_text("setup: |\n  module load cuda\n  export A=$B\n")
    script = submit("--dry-run", "--cluster", "site.yaml")
    assert "\nset -e\nmodule load cuda\nexport A=$B\n" in script.partition("\nsrun ")[0]


def test_each_combination_has_a_folder(submit, tmp_path):
    more = ("--dry-run", "--config-file", "ablations/gru.yaml", "--at-once", 3)
    script = submit(*more, "--vary", "WSOD.CPE.ALPHA", 0.4, 0.6, "--seeds", 0, 1)
    assert directives(script)["array"] == "0-7%3"
    assert folders(script, tmp_path) == [
        f"output/{name}/alpha-{alpha}_seed{seed}"
        for name in ("voc07", "gru")
        for alpha in (0.4, 0.6)
        for seed in (0, 1)
    ]
    assert folders(submit(*more, "OUTPUT_DIR", "all"), tmp_path) == ["all/voc07", "all/gru"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--num-gpus", 3], "3 processes cannot share"),
        (["--sbatch", "gres=gpu:1"], "gives 1 GPU.* to 4 tasks"),
        (["--sbatch", "gres=tmp:10G,gpu:a100"], "gives 1 GPU"),
        (["--sbatch", "gpus-per-node=a100:2"], "gives 2 GPU"),
        (["--num-gpus", 2, "--num-machines", 2, "--sbatch", "gpus=2"], "gives 2 GPU.* to 4 tasks"),
        (["--sbatch", "ntasks-per-gpu=2"], "follows from --num-gpus"),
        (["MODEL.DEVICE", "cuda:1"], "4 processes on one GPU"),
        (["--seeds", 0, 0], "2 runs would share .*seed0"),
        (["--seeds", 0, "SOLVER.MAX_ITER", 5], "Put -- before"),
        (["--seeds", 0, "--", "SEED", 5], "SEED is varied"),
        (["--vary", "SOLVER.BASE_LR"], "needs values"),
        (["--vary", "SOLVER.BASE_RL", 1, 2], r"Did you mean SOLVER\.BASE_LR"),
        (["--sbatch", "comment=a\ntouch b"], "comment must be one line"),
        (["--sbatch", "qos x=1"], "not the long name of an sbatch option"),
        (["--sbatch", "nodes=2"], "nodes follows from --num-machines"),
        (["OUTPUT_DIR", "50%j"], "cannot log to a path with %"),
        (["--cluster", "missing.yaml"], r"missing\.yaml"),
    ],
)
def test_bad_flags_are_named(arguments, message, submit):
    with pytest.raises(SystemExit, match=message):
        submit("--dry-run", *arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("- a", "NAME: value"), ("a: [", "not valid YAML"), ("mem: [1]", "one line"), ("setup: [a]", "be text")],
)
def test_a_bad_cluster_file_is_named(text, cause, submit, tmp_path):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(SystemExit, match=rf"site\.yaml: .*{cause}"):
        submit("--dry-run", "--cluster", "site.yaml")
