"""An outside plug-in that tests copy and steer. It learns, uses randomness, and misbehaves on request.

$PROBE is "ACTION RANK PHASE CALL": act at that call of that phase (search, train or test), in that process.
Its files go in $PROBE_FOLDER.
"""

import os
import time
from collections import defaultdict
from itertools import count
from pathlib import Path

import torch

from cpe_core.parts import ScorePlugin, register
from detectron2_ext.engine import comm
from detectron2_ext.proposals import source

CALLS = defaultdict(lambda: count(1))


@register
class Probe(ScorePlugin):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.rare = torch.nn.Parameter(torch.ones(()))  # most updates give it no gradient

    def forward(self, bag, logits):
        loss = self.scale * 0.01 + act("train" if self.training else "test")
        if not self.training:
            return logits * self.scale, {}
        if torch.rand(()) < 0.15:
            loss = loss + self.rare
        return logits * self.scale + 0.5 * torch.rand_like(logits), {"loss_probe": loss}


def pause():
    """Make the file `paused`, and wait for the file `go`."""
    folder = Path(os.environ["PROBE_FOLDER"])
    (folder / "paused").touch()
    while not (folder / "go").exists():
        time.sleep(0.05)
    return 0.0


def crash():
    raise RuntimeError("the probe was told to crash")


def act(phase):
    """What to add to the loss."""
    action, _, moment = os.environ.get("PROBE", "").partition(" ")
    if moment != f"{comm.get_rank()} {phase} {next(CALLS[phase])}":
        return 0.0
    return {"pause": pause, "crash": crash, "nan": lambda: float("nan")}[action]()


def read_for_search(*args, read=source.read_image):
    act("search")
    return read(*args)


if "SLURM_JOB_ID" in os.environ:
    source.read_image = read_for_search
