"""Check each run on the login node, freeze its config, and hand them all to SLURM."""

import argparse
import shutil
import time
import uuid
from pathlib import Path

import torch
from submitit.core.utils import FailedJobError
from yacs.config import CfgNode

from detectron2_ext.engine import run_folder, splits
from detectron2_ext.engine.gpus import ON_CPU, check_device
from detectron2_ext.engine.inputs import Mode, check_inputs, weights_to_evaluate
from detectron2_ext.engine.trainer import check_processes
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import write_text

from . import sbatch, scheduler
from .job import Job
from .sweep import expand

LOGS = "slurm"
JOB_ID = f"{LOGS}/job_id"  # in a run folder: the last job that was sent to train in it


def checked(cfg: CfgNode, mode: Mode) -> CfgNode:
    """The config as a job gets it. Its data and weights have been read, and any download is done."""
    on_cpu, evaluated = cfg.clone(), weights_to_evaluate(cfg, mode)
    on_cpu.MODEL.DEVICE = "cpu"  # a login node has no GPU
    inputs = check_inputs(on_cpu, mode, evaluated)
    for dataset, file in inputs.train + inputs.test:
        if file:
            splits.with_proposals(dataset, file)
    for_job = inputs.cfg.clone()
    for_job.defrost()
    for_job.MODEL.DEVICE, for_job.MODEL.WEIGHTS = cfg.MODEL.DEVICE, str(evaluated or cfg.MODEL.WEIGHTS)
    return for_job


def check_unclaimed(runs: list[CfgNode]) -> None:
    """Refuse a folder that a queued or running job is to write."""
    claims = [path for cfg in runs if (path := Path(cfg.OUTPUT_DIR) / JOB_ID).exists()]
    states = scheduler.states() if claims else {}
    for path in claims:
        if (job_id := path.read_text().strip()) in states:
            raise InputError(
                f"{path.parents[1]} belongs to job {job_id}, which is {states[job_id].lower()}. "
                f"Choose another OUTPUT_DIR, or first run: scancel {job_id}"
            )


def submit_runs(args: argparse.Namespace, packaged: Path) -> None:
    options = args.options[1:] if args.options[:1] == ["--"] else args.options
    axes = args.vary + ([["SEED", *args.seeds]] if args.seeds else [])
    home, runs = expand(args.config_file, axes, options, packaged, args.trust_code)
    for cfg in runs:
        check_device(cfg, args.num_gpus)
        if not args.eval_only:
            check_processes(cfg, args.num_gpus * args.num_machines)
    logs = home / LOGS / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    gpus = any(cfg.MODEL.DEVICE != "cpu" for cfg in runs)
    executor = sbatch.Executor(logs, sbatch.parameters(args, home.name, gpus))
    if args.dry_run:
        print(executor.script(len(runs)))
        print(*(f"# run {i}: {cfg.OUTPUT_DIR}" for i, cfg in enumerate(runs)), sep="\n")
        return

    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on the PATH. Submit from a login node, or pass --dry-run")
    if gpus and not torch.backends.cuda.is_built():
        raise InputError(
            f"torch {torch.__version__} is a CPU build: see docs/slurm.md for one that uses GPUs. {ON_CPU}"
        )
    if not args.eval_only:
        check_unclaimed(runs)
    flags = {"resume": args.resume, "overwrite": args.overwrite, "eval_only": args.eval_only}
    runs = [checked(cfg, Mode(**flags)) for cfg in runs]
    jobs = []
    for i, cfg in enumerate(runs):
        run_folder.save_config(cfg, logs / str(i))
        limits = {"warning": args.warning, "max_requeues": args.max_requeues}
        jobs.append(Job(logs / str(i), Path.cwd(), cfg.OUTPUT_DIR, **flags, **limits))
    try:
        queued = executor.submit_array(jobs)
    except FailedJobError:  # submitit has printed sbatch's reason
        shutil.rmtree(logs)
        raise InputError("sbatch refused the job. --dry-run shows its script") from None
    for cfg, job in zip(runs, queued, strict=True):
        if not args.eval_only:
            write_text(Path(cfg.OUTPUT_DIR) / JOB_ID, f"{job.job_id}\n")
        print(f"Submitted job {job.job_id}\n  run: {cfg.OUTPUT_DIR}\n  log: {job.paths.stdout}")
