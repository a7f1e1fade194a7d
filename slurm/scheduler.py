"""Questions and requests to SLURM. submitit's own job states need sacct, which not every site has."""

import subprocess


def _ask(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def states() -> dict[str, str]:
    """The state of each of this user's unfinished jobs, by ids such as 12 or 13_0."""
    rows = _ask("squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T").splitlines()
    return dict(row.split() for row in rows)


def requeue(job_id: str) -> None:
    """Put a running job back in the queue. One that SLURM is ending, as after scancel, is left to SLURM."""
    if states().get(job_id) in ("RUNNING", "SIGNALING"):
        _ask("scontrol", "requeue", job_id)
