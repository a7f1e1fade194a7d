"""Watching the private SLURM's jobs."""

import re
import subprocess
from pathlib import Path

from tests.processes import DEADLINE, wait_for

ENDS = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")


def slurm(*command):
    return subprocess.check_output(command, text=True, timeout=DEADLINE).strip()


class Queued:
    def __init__(self, job_id, folder, log):
        self.id, self.folder, self.log = job_id, Path(folder), Path(log)

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S*)", slurm("scontrol", "show", "job", self.id))[1]

    def wait_for(self, condition):
        """Fails at once, with the log, if the job ends first."""
        wait_for(lambda: condition() or self["JobState"] in ENDS)
        assert condition(), self.log.read_text()

    def ends(self, state):
        self.wait_for(lambda: self["JobState"] == state)


def jobs_in(printed):
    return [Queued(*row) for row in re.findall(r"Submitted job (\S+)\n  run: (.*)\n  log: (.*)", printed)]
