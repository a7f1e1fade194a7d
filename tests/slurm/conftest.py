import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.processes import DEADLINE, wait_for
from tests.slurm.watching import slurm

TOOLS = ("sbatch", "slurmctld", "slurmd", "munged", "ip", "unshare")


@pytest.fixture(scope="session")
def private_slurm():
    """A running SLURM: its network namespace, and the environment that finds it."""
    missing = [tool for tool in TOOLS if not shutil.which(tool, path=f"{os.environ['PATH']}:/usr/sbin")]
    if missing or os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
        reason = "the SLURM tests need root, network namespaces, and Debian's slurm-wlm, munge and iproute2"
        (pytest.fail if os.environ.get("CPE_REQUIRE_SLURM") else pytest.skip)(reason)
    command = ["bash", Path(__file__).with_name("with_slurm.sh"), "sh", "-c", 'echo "$SLURM_CONF"; exec cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        conf = process.stdout.readline().strip()
        assert conf, "SLURM did not start"
        yield f"/proc/{process.pid}/ns/net", {"SLURM_CONF": conf, "GLOO_SOCKET_IFNAME": "lo"}
        process.communicate(timeout=DEADLINE)  # the end of its input ends it


@pytest.fixture
def cluster(private_slurm, monkeypatch):
    """Puts the test, and what it starts, on the private SLURM's node."""
    namespace, environment = private_slurm
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with open("/proc/self/ns/net") as outside, open(namespace) as inside:
        os.setns(inside, os.CLONE_NEWNET)
        try:
            yield
            slurm("scancel", "--user=root")
            wait_for(lambda: not slurm("squeue", "--noheader"))
        finally:
            os.setns(outside, os.CLONE_NEWNET)


@pytest.fixture
def submit(capsys):
    """`cpe submit`, in this process. It returns what was printed."""
    from cpe_wsod.cli import main

    def call(*arguments, config="voc07.yaml"):
        capsys.readouterr()
        main(["submit", "--config-file", str(config), *map(str, arguments)])
        return capsys.readouterr().out

    return call
