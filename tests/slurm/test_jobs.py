"""Jobs under a real SLURM."""

import json
import subprocess
import sys

import pytest
import torch
import yaml

from cpe_wsod.cli import main
from cpe_wsod.toy_data import write_split
from detectron2_ext import runs
from tests.processes import DEADLINE, probed_processes
from tests.runs import ROOT, TINY, assert_identical, train
from tests.slurm.watching import jobs_in, slurm

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_pre_empted_job_requeues_and_ends_as_an_unbroken_run(submit, probed, tmp_path, monkeypatch):
    options, unbroken = [*probed, "SOLVER.MAX_ITER", "8"], tmp_path / "unbroken"
    local = [ROOT / "projects/cpe/train_net.py", "--config-file", "voc07.yaml", "--num-gpus", "2"]
    subprocess.run([sys.executable, *local, *options, "OUTPUT_DIR", unbroken], check=True, timeout=DEADLINE)
    config = tmp_path / "mine.yaml"
    config.write_text("_BASE_: voc07.yaml\n")
    monkeypatch.setenv("PROBE", "pause 0 train 5")
    (job,) = jobs_in(submit("--num-gpus", 2, "--sbatch", "hold", *options, config=config))

    config.write_text("_BASE_: voc07.yaml\nSEED: 9\n")
    (tmp_path / "probe.py").write_text("raise RuntimeError('edited after submission')")
    slurm("scontrol", "release", job.id)
    job.wait_for((tmp_path / "paused").exists)
    slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    job.wait_for(lambda: "Got SIGTERM" in job.log.read_text())
    (tmp_path / "go").touch()
    job.ends("COMPLETED")

    assert job["Restarts"] == "1" and job["NumTasks"] == "2"
    assert "Starting training from iteration 3\n" in job.log.read_text()
    assert_identical(unbroken, job.folder)
    assert (job.folder / "eval/val/scores.json").read_text() == (
        unbroken / "eval/val/scores.json"
    ).read_text()


@pytest.mark.parametrize("cause", ["time limit", "grace time"])
def test_a_job_saves_and_requeues_itself(cause, submit, probed, tmp_path, monkeypatch):
    train(probed, "SEED", 1)  # to be overwritten at the first start, and only then
    monkeypatch.setenv("PROBE", "pause 0 train 5")
    flags = ("--num-gpus", 1, "--overwrite", "--partition", "graceful", "--time", 60, "--warning", 1200)
    (job,) = jobs_in(submit(*flags, "--max-requeues", 1, *probed, "SOLVER.MAX_ITER", 100_000))
    job.wait_for((tmp_path / "paused").exists)
    if cause == "time limit":
        slurm("scontrol", "update", f"JobId={job.id}", "TimeLimit=15")  # SLURM now owes its warning
    else:
        slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    job.wait_for(lambda: "Got SIG" in job.log.read_text())
    if cause == "time limit":
        slurm("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    (tmp_path / "go").touch()
    job.wait_for(lambda: job["Restarts"] == "1")
    assert [path.name for path in runs.checkpoints(job.folder / runs.REPLACEMENT)] == ["model_0000002.pth"]
    assert (job.folder / runs.FINAL).exists()  # until the new run is finished
    if cause == "time limit":
        job.wait_for(lambda: "Starting training from iteration 2\n" in job.log.read_text())
        slurm("scancel", "--signal=USR2", job.id)
        job.ends("FAILED")
        assert "it has reached --max-requeues 1" in job.log.read_text()


def test_a_warning_during_evaluation_requeues_without_training_again(submit, probed, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE", "pause 1 test 1")  # the first task ends up waiting for the second
    (job,) = jobs_in(submit("--num-gpus", 2, "--warning", 2, *probed, "WSOD.MIL.STAGES", 0))
    job.wait_for((tmp_path / "paused").exists)
    trained = (job.folder / "model_final.pth").read_bytes()
    slurm("scancel", "--signal=USR2", job.id)
    job.wait_for(lambda: job["Restarts"] == "1")
    (tmp_path / "go").touch()
    job.ends("COMPLETED")
    assert (job.folder / "model_final.pth").read_bytes() == trained
    assert job.log.read_text().count("Starting training") == 1
    assert "mAP" in json.loads((job.folder / "eval/val/scores.json").read_text())


def test_a_warning_during_the_search_keeps_its_proposals(submit, probed, tmp_path, monkeypatch):
    unbroken, _ = train(probed, "OUTPUT_DIR", tmp_path / "unbroken")
    train(probed, "SEED", 1)  # the restart must not mistake this run for its own
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PROBE", "pause 0 search 13")  # after the 12 training images
    (job,) = jobs_in(submit("--num-gpus", 1, "--warning", 2, "--overwrite", *probed))
    job.wait_for((tmp_path / "paused").exists)
    (first,) = tmp_path.glob("cache/proposals/*/*.store")
    slurm("scancel", "--signal=USR2", job.id)
    job.wait_for(lambda: job["Restarts"] == "1")
    job.ends("COMPLETED")  # a search of all 17 images would pause again
    assert first.exists()
    assert_identical(unbroken, job.folder)


def test_a_cancelled_job_saves_and_stays_cancelled(submit, probed, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE", "pause 0 train 5")
    (job,) = jobs_in(submit("--num-gpus", 1, *probed))
    job.wait_for((tmp_path / "paused").exists)
    slurm("scancel", job.id)
    job.wait_for(lambda: "Got SIGTERM" in job.log.read_text())
    (tmp_path / "go").touch()
    job.ends("CANCELLED")
    assert job["Restarts"] == "0" and runs.numbered(job.folder, 2).exists()


def test_a_failed_task_fails_the_job(submit, probed, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PROBE", "crash 1 train 3")
        (job,) = jobs_in(submit("--num-gpus", 2, *probed))
    job.ends("FAILED")
    assert job["Restarts"] == "0" and not probed_processes(tmp_path)
    assert "the probe was told to crash" in job.log.with_name(f"{job.id}_1_log.out").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the stand-in GPUs must be unusable")
def test_a_job_that_cannot_use_its_gpu_fails(submit, options, monkeypatch):
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    (job,) = jobs_in(submit("--num-gpus", 1, *options, "MODEL.DEVICE", "auto"))
    job.ends("FAILED")
    assert "this job is to run on GPUs" in job.log.read_text()


def test_tasks_with_a_gpu_each_see_all_of_the_jobs(submit, tmp_path):
    script = submit("--dry-run", "--num-gpus", 2, "--sbatch", "gpus-per-task=1", "OUTPUT_DIR", tmp_path)
    header, seen = script.partition("\nsrun ")[0], tmp_path / "seen"
    (tmp_path / "job.sh").write_text(f"{header}\nsrun printenv CUDA_VISIBLE_DEVICES\n")
    slurm("sbatch", "--wait", "--output", seen, tmp_path / "job.sh")
    assert seen.read_text().split() == ["0,1", "0,1"]


def test_seeds_run_as_one_array_and_end_in_one_row(submit, options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = [*options, "OUTPUT_DIR", "it's $(here)"]
    jobs = jobs_in(submit("--num-gpus", 1, "--seeds", 3, 4, "--", *options))
    assert [job.id for job in jobs] == [f"{jobs[0]['ArrayJobId']}_{i}" for i in range(2)]
    for seed, job in zip((3, 4), jobs, strict=True):
        job.ends("COMPLETED")
        assert job.folder == tmp_path / f"it's $(here)/seed{seed}" and "mAP" in job.log.read_text()
        assert_identical(job.folder, train(options, "SEED", seed, "OUTPUT_DIR", f"local{seed}")[0])
    capsys.readouterr()
    main(["report", *(str(job.folder) for job in jobs), "--format", "csv"])
    header, _ = capsys.readouterr().out.splitlines()
    assert "mAP" in header


@pytest.fixture
def paper_datasets(tmp_path, monkeypatch):
    """A few generated pictures under each of the paper's datasets' names."""
    root = tmp_path / "datasets"
    monkeypatch.setenv("DETECTRON2_DATASETS", str(root))
    for year in (2007, 2012):
        for seed, split in enumerate(("trainval", "test")):
            write_split(root / f"VOC{year}", split, 6, seed)
    (root / "coco/annotations").mkdir(parents=True)
    for split in ("train", "val"):
        (root / f"coco/{split}2014").symlink_to(root / "VOC2007/JPEGImages")
    box = {"bbox": [5, 5, 50, 50], "area": 2500, "iscrowd": 0}
    coco = {
        "images": [{"id": i, "file_name": f"test_000{i}.jpg", "width": 160, "height": 120} for i in range(4)],
        "annotations": [{"id": i + 1, "image_id": i, "category_id": 1 + i % 2, **box} for i in range(4)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    for split in ("train", "val", "minival"):
        (root / f"coco/annotations/instances_{split}2014.json").write_text(json.dumps(coco))


@pytest.mark.parametrize(("name", "updates"), [("voc07", 35_000), ("voc12", 70_000), ("coco", 480_000)])
@pytest.mark.usefixtures("paper_datasets")
def test_the_papers_schedules_are_accepted_with_four_gpus(name, updates, submit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    small = [
        x for pair in zip(TINY[::2], TINY[1::2], strict=True) if pair[0].startswith("MODEL.") for x in pair
    ]
    (job,) = jobs_in(submit("--sbatch", "hold", *small, "MODEL.DEVICE", "auto", config=f"{name}.yaml"))
    assert (job["JobState"], job["TresPerNode"], job["NumTasks"]) == ("PENDING", "gres:gpu:4", "4")
    assert (job["TimeLimit"], job["JobName"]) == ("UNLIMITED", name)
    assert yaml.safe_load((job.log.parent / "0/config.yaml").read_text())["SOLVER"]["MAX_ITER"] == updates


def test_slurm_gets_the_printed_script_and_text_as_typed(submit, options, tmp_path):
    comment = f"""it's "a" #1 \\n $(touch {tmp_path}/ran) `x`; ü"""
    arguments = ("--sbatch", f"comment={comment}", "--sbatch", "hold", "--seeds", 0, 1, "--", *options)
    printed = submit("--dry-run", *arguments)
    job, _ = jobs_in(submit(*arguments))
    assert f"Comment={comment} \n" in slurm("scontrol", "show", "job", job.id)
    script = slurm("scontrol", "write", "batch_script", job["ArrayJobId"], "-")
    stamp = printed.partition("/run/slurm/")[2].partition("/")[0]
    assert printed.replace(stamp, job.log.parent.name).startswith(script)


def test_weights_are_downloaded_before_the_job_is_queued(submit, options, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(SystemExit, match="could not download timm/test_vit"):
        submit(*options, "MODEL.BACKBONE.WEIGHTS", "hub")
    assert not slurm("squeue", "--noheader")


def test_nothing_is_queued_or_replaced_on_bad_input(submit, options, tmp_path):
    folder, _ = train(options)
    torch.save({"other": torch.zeros(1)}, tmp_path / "weights.pth")
    (tmp_path / "boxes.pkl").write_text("not a pickle")
    for message, arguments in {
        "holds a run": options,
        "missing.txt: no such file": ["--overwrite", *options, "DATASETS.TEST", "missing.txt"],
        "weights.pth": ["--overwrite", *options, "MODEL.BACKBONE.WEIGHTS", tmp_path / "weights.pth"],
        "boxes.pkl": ["--overwrite", *options, "DATASETS.PROPOSAL_FILES_TEST", tmp_path / "boxes.pkl"],
        "sbatch refused": ["--overwrite", "--partition", "none", *options],
    }.items():
        with pytest.raises(SystemExit, match=message):
            submit(*arguments)
    assert not slurm("squeue", "--noheader") and (folder / "model_final.pth").exists()

    (job,) = jobs_in(submit("--resume", "--sbatch", "hold", *options))
    with pytest.raises(SystemExit, match=f"belongs to job {job.id}, which is pending"):
        submit("--resume", *options)
