"""What each task of a job runs. It imports torch late, so that it is soon ready for signals."""

import os
from dataclasses import dataclass
from pathlib import Path

import submitit

from detectron2_ext.utils.errors import plain_errors

from .interruption import Interruption


@dataclass(frozen=True)
class Job:
    """One run as submitit pickles it. The flags are those of `cpe submit`."""

    frozen: Path  # the folder of its own copy of the config and the plug-in files
    cwd: Path  # where the config's relative paths start
    output: str
    resume: bool
    overwrite: bool
    eval_only: bool
    warning: int
    max_requeues: int

    def __call__(self) -> None:
        env = submitit.JobEnvironment()
        interruption = Interruption(env, self.warning / 2, self.max_requeues)
        os.chdir(self.cwd)

        from detectron2_ext import runs
        from detectron2_ext.config import load_config
        from detectron2_ext.engine import comm
        from detectron2_ext.engine.launch import process_group
        from detectron2_ext.engine.run import Mode, run
        from detectron2_ext.engine.train_loop import Stopped

        # Jobs on one node get different ports, below those that Linux hands out by itself.
        url = f"tcp://{env.hostnames[0]}:{20000 + int(env.raw_job_id) % 12000}"
        with plain_errors():
            cfg = load_config(self.frozen / runs.CONFIG, ["OUTPUT_DIR", self.output], trust_code=True)
            with process_group(cfg, url, env.global_rank, env.num_tasks, env.local_rank):
                # The flags apply to the first start alone. From then on the folder is this job's to resume.
                started = self.frozen / "started"
                again = comm.all_gather(started.exists())[0]
                mode = Mode(self.resume or again, self.overwrite and not again, self.eval_only)
                try:
                    run(cfg, mode, lambda: interruption.requested, started.touch)
                except Stopped:
                    interruption.requeue()
