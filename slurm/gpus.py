"""The GPUs that a job asks SLURM for: one for each task."""

import re

from detectron2_ext.utils.errors import InputError

OTHER_WAYS = ("gpus", "gpus-per-task", "gpus-per-socket")


def _count(text: str) -> int:
    """The GPUs in a list such as a100:2,v100:1. An entry without a number is one."""
    numbers = (entry.rpartition(":")[2] for entry in text.split(","))
    return sum(int(number) if number.isdecimal() else 1 for number in numbers)


def with_gpus(options: dict[str, str], tasks: int, nodes: int) -> dict[str, str]:
    """sbatch `options` that give each of a node's `tasks` a GPU. Those that ask for too few are refused."""
    options = dict(options)
    entries = options.get("gres", "").split(",")
    gres = ",".join(entry for entry in entries if re.match(r"(gres[:/])?gpu(:|$)", entry))
    # gpus-per-task hides the other tasks' cards, which NCCL must see. gpu-bind=none would show them, but
    # SLURM 22.05 then leaves CUDA_VISIBLE_DEVICES unset, and a task could take another job's card.
    per_task = "" if options.get("gpu-bind") else options.pop("gpus-per-task", "")
    if not (gres or any(map(options.get, OTHER_WAYS))):
        per_node = re.sub(r"(?<![^:,])\d+(?![^,])", lambda count: str(int(count[0]) * tasks), per_task or "1")
        options.setdefault("gpus-per-node", per_node)
    for name, text, needed in (
        ("gres", gres, tasks),
        ("gpus-per-node", options.get("gpus-per-node"), tasks),
        ("gpus", options.get("gpus"), tasks * nodes),
    ):
        if text and text != "false" and _count(text) < needed:
            raise InputError(
                f"{name}={options[name]} gives {_count(text)} GPU(s) to {needed} tasks, "
                "and each needs its own. Ask for more, or lower --num-gpus"
            )
    return options
