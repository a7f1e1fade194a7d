"""Run each step of tests/gpu.sh in a process of its own, within a time limit, and report how it ended."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.gpu.carry import ROOT, unpack

# The benchmark is last, since it saves each row and can use whatever time is left.
STEPS = ("tests", "demo", "processes", "fit", "fit-boxes", "bench")


def run_step(command, environment, seconds, log):
    """Returns "pass", or why it failed. The step's output is appended to the file `log`."""
    with open(log, "ab") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=file, stderr=subprocess.STDOUT, process_group=0
        )
    try:
        return f"FAIL with status {process.returncode}" if process.wait(seconds) else "pass"
    except subprocess.TimeoutExpired:
        return "FAIL at its time limit"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_steps(commands, environment, seconds, out):
    """Run all `commands`, by name, within `seconds`. Only the last may take more than a third of them."""
    log, summary, deadline = out / "log.txt", [], time.monotonic() + seconds
    log.write_bytes(b"")
    for index, (name, command) in enumerate(commands.items(), 1):
        start, position = time.monotonic(), log.stat().st_size
        limit = deadline - start if index == len(commands) else min(deadline - start, seconds / 3)
        result = run_step(command, environment, limit, log)
        if result != "pass":
            print(log.read_bytes()[position:][-1500:].decode(errors="replace"))
        summary.append(f"{name:10}{time.monotonic() - start:4.0f} s  {result}")
        print(summary[-1], flush=True)
        (out / "summary.txt").write_text("\n".join(summary) + "\n")
    return all(line.endswith("pass") for line in summary)


def main():
    parser = argparse.ArgumentParser("tests/gpu.sh", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(STEPS)}; by default all")
    parser.add_argument("--cpu", action="store_true", help="run on the CPU, with tiny models")
    parser.add_argument("--minutes", type=float, default=9.5, help="the limit for all steps together")
    args = parser.parse_args()
    if unknown := set(args.steps) - set(STEPS):
        parser.error(f"no step is named {', '.join(unknown)}")
    out = Path(os.environ.get("OUT") or "output/gpu").resolve()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        (site := Path(temporary, "site")).mkdir()
        if carried := unpack(site):
            print("From carry/:", *carried, flush=True)
        environment = os.environ | {"PYTHONPATH": str(site), "CPE_CACHE": f"{temporary}/cache"}
        environment |= {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
        command, device = [sys.executable, "-m", "tests.gpu.steps"], "cpu" if args.cpu else "cuda"
        commands = {name: [*command, name, device, temporary, out] for name in args.steps or STEPS}
        passed = run_steps(commands, environment, 60 * args.minutes, out)
    print(f"The results are in {out}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
