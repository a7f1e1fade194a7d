"""From flags and a cluster file to an sbatch script."""

import argparse
import re
from pathlib import Path
from typing import Any

import submitit
import yaml

from detectron2_ext.utils.errors import InputError

from .gpus import with_gpus
from .options import RESERVED, SHORTCUTS

type Options = dict[str, str]  # by sbatch's long names. "true" is a bare flag; "" and "false" are left out


def _checked(options: dict[str, Any], where: str) -> Options:
    checked = {}
    for given, value in options.items():
        name = given.replace("_", "-")
        if not re.fullmatch("[a-z][a-z-]+", name):
            raise InputError(f"{where}: {given!r} is not the long name of an sbatch option, such as qos")
        if name in RESERVED:
            raise InputError(f"{where}: {name} follows from {RESERVED[name]}")
        if not isinstance(value, str) or not value.isprintable():
            raise InputError(f"{where}: {name} must be one line of text, and is {value!r}")
        checked[name] = value
    return checked


def read_cluster_file(path: Path) -> tuple[Options, list[str]]:
    """Its sbatch options and its setup lines."""
    try:
        with open(path, "rb") as file:
            content = yaml.load(file, yaml.BaseLoader) or {}  # all text: to YAML, 24:00:00 is 86400
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: a cluster file holds NAME: value lines")
    setup = content.pop("setup", "")
    if not isinstance(setup, str):
        raise InputError(f"{path}: setup must be text. Write `setup: |` and indent the shell lines under it")
    return _checked(content, str(path)), setup.splitlines()


def parameters(args: argparse.Namespace, name: str, gpus: bool) -> dict[str, Any]:
    """submitit's parameters for a job called `name`."""
    options, setup = read_cluster_file(args.cluster) if args.cluster else ({}, [])
    flags = {
        key: value if equals else "true" for key, equals, value in (x.partition("=") for x in args.sbatch)
    }
    flags |= {key: vars(args)[key] for key in SHORTCUTS if vars(args)[key] is not None}
    options = {"job-name": name, "requeue": "true"} | options | _checked(flags, "command line")
    if gpus:
        options = with_gpus(options, args.num_gpus, args.num_machines)
    options = {key: value for key, value in options.items() if value not in ("", "false")}
    srun = ["--kill-on-bad-exit=1"]
    if cpus := options.get("cpus-per-task"):
        srun.append(f"--cpus-per-task={cpus}")  # srun does not inherit it in SLURM 22.05
    return {
        **dict.fromkeys(("time", "wckey", "job_name")),  # or submitit would ask for five minutes, and so on
        "nodes": args.num_machines,
        "ntasks_per_node": args.num_gpus,
        "array_parallelism": args.at_once,
        "signal_delay_s": args.warning,
        "stderr_to_stdout": True,
        "setup": ["set -e", *setup] if setup else None,
        "srun_args": srun,
        # submitit quotes for a shell, but sbatch also reads a backslash inside single quotes
        "additional_parameters": {
            key: value == "true" or value.replace("\\", "\\\\") for key, value in options.items()
        },
    }


class Executor(submitit.SlurmExecutor):
    """submitit's executor, able to show its script on any machine."""

    def __init__(self, folder: Path, parameters: dict[str, Any]):
        if re.search(r"[%\\]", str(folder)) or not str(folder).isprintable():
            raise InputError(f"{folder}: SLURM cannot log to a path with %, \\ or a line break (OUTPUT_DIR)")
        super().__init__(folder)
        self.update_parameters(**parameters)

    @classmethod
    def affinity(cls) -> int:
        return 1  # submitit's own refuses a machine without srun

    def script(self, runs: int) -> str:
        array = Executor(self.folder, self.parameters)
        array.parameters["map_count"] = runs if runs > 1 else None
        return array._make_submission_file_text(self._submitit_command_str, "")
