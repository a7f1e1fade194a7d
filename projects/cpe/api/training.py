"""Training or evaluating from a config file."""

import os
from pathlib import Path

from detectron2_ext.utils.errors import InputError

from ..packaged import CONFIGS
from .arguments import Options, StrPath, flat_options, key_value_list


def train(
    config: StrPath,
    *,
    options: Options | None = None,
    resume: bool = False,
    overwrite: bool = False,
    eval_only: bool = False,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    trust_code: bool = False,
) -> Path:
    """Train and evaluate, and return the run folder. This is `cpe train`.

    With several processes, a script must call it under `if __name__ == "__main__":`.

    Args:
        config: a path, or a packaged config's name.
        options: config keys to change, such as {"OUTPUT_DIR": "run"}.
        resume: go on from the last checkpoint in OUTPUT_DIR.
        overwrite: replace the run in OUTPUT_DIR.
        eval_only: evaluate MODEL.WEIGHTS or the run's checkpoint, and do not train.
        num_gpus: processes on each machine.
        num_machines, machine_rank, dist_url: how many machines there are, which this is, and where they meet.
        trust_code: run the Python files that a run folder's config names.

    Raises:
        InputError: an argument or the data is wrong.
        ChildProcessError: one of several processes failed, and has printed why.
    """
    if resume and overwrite:
        raise InputError("resume and overwrite exclude each other")

    from detectron2_ext.config import load_config
    from detectron2_ext.engine.launch import launch
    from detectron2_ext.engine.run import Mode

    from .global_state import restored_global_state

    source = (os.fspath(config), key_value_list(flat_options(options)), CONFIGS, trust_code)
    with restored_global_state():
        folder = Path(load_config(*source).OUTPUT_DIR)
        try:
            launch(source, Mode(resume, overwrite, eval_only), num_gpus, num_machines, machine_rank, dist_url)
        except SystemExit as error:
            raise ChildProcessError(str(error).removeprefix("error: ")) from None
    return folder
