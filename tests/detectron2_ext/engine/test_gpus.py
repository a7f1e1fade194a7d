"""Choosing GPUs, with torch.cuda and torch.distributed stood in for."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from cpe_wsod import CONFIGS
from cpe_wsod.cli import main
from detectron2_ext.builders import hardware
from detectron2_ext.config import load_config
from detectron2_ext.engine import comm, launch
from detectron2_ext.utils.errors import InputError
from tests.detectron2_ext.modeling.test_detector import build


@pytest.fixture
def cards(monkeypatch):
    """Call it to give the machine so many listed cards. It returns the stand-in for set_device."""

    def install(count, driver=True, kernels=True):
        def ones(*shape, device=None, **options):
            if str(device).startswith("cuda") and not kernels:
                raise RuntimeError("CUDA error: no kernel image is available\nMore lines")
            return torch.full(shape[0] if isinstance(shape[0], tuple) else shape, 1.0)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver and count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "set_device", chosen := Mock())
        monkeypatch.setattr(
            torch.cuda, "current_device", lambda: chosen.call_args[0][0] if chosen.called else 0
        )
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=f"card{i}"))
        hardware._auto_device.cache_clear()
        return chosen

    yield install
    hardware._auto_device.cache_clear()


def config(device):
    return load_config("voc07.yaml", ["MODEL.DEVICE", device], CONFIGS)


def test_auto_takes_a_working_card(cards):
    cards(1)
    assert hardware.device_of(config("auto")) == torch.device("cuda:0")


@pytest.mark.parametrize("fault", ["driver", "kernels"])
def test_with_an_unusable_card_auto_takes_the_cpu_and_cuda_fails(fault, cards):
    cards(1, **{fault: False})
    assert build("MODEL.DEVICE", "auto", "MODEL.PRECISION", "auto")[1].device.type == "cpu"
    with pytest.raises(InputError, match=r"MODEL.DEVICE is cuda, but torch"):
        hardware.device_of(config("cuda"))


def test_a_model_for_the_cpu_leaves_cuda_alone(monkeypatch):
    cuda = Mock()
    for name in ("is_available", "device_count", "manual_seed_all", "_lazy_init", "_lazy_call"):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    build("MODEL.DEVICE", "cpu", "MODEL.PRECISION", "auto")
    assert not cuda.mock_calls


def test_mps_is_taken_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (hardware.device_of(config("mps")).type, hardware.dtype_of(config("mps"))) == (
        "mps",
        torch.float32,
    )
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="no Apple GPU"):
        hardware.device_of(config("mps"))


@pytest.mark.parametrize(
    ("machine", "device", "message"),
    [
        ({"count": 0}, "auto", "can use 0.*MODEL.DEVICE cpu"),
        ({"count": 2, "driver": False}, "auto", "can use 0"),
        ({"count": 1}, "cuda", "can use 1"),
        ({"count": 2}, "cuda:1", "2 processes on one GPU"),
    ],
)
def test_two_processes_need_two_cards(machine, device, message, cards):
    cards(**machine)
    with pytest.raises(SystemExit, match=message):
        main(["train", "--config-file", "voc07.yaml", "--num-gpus", "2", "MODEL.DEVICE", device])


def test_one_task_fails_rather_than_leave_slurms_gpu_idle(cards, monkeypatch):
    cards(1, kernels=False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(SystemExit, match=r"no kernel image.*MODEL.DEVICE cpu"):
        main(["train", "--config-file", "voc07.yaml"])
    with launch.process_group(config("cpu"), "", 0, 1, 0):
        torch.cuda.set_device.assert_not_called()


@pytest.fixture
def dist(monkeypatch):
    """This process is the second of two, and the first has card 0."""

    def all_gather_object(values, value, group):
        assert group is fake.new_group.return_value
        values[:] = ["card0", value]

    fake = Mock(all_gather_object=all_gather_object, get_world_size=lambda: 2, get_rank=lambda: 1)
    monkeypatch.setattr(comm, "dist", fake)
    return fake


def test_each_process_takes_its_card_and_gathers_with_our_timeout(cards, dist):
    chosen = cards(2)
    with launch.process_group(config("auto"), "url", 1, 2, 1):
        chosen.assert_called_once_with(1)
    dist.init_process_group.assert_called_once_with("nccl", "url", comm.TIMEOUT, 2, 1)
    dist.new_group.assert_called_once_with(backend="gloo", timeout=comm.TIMEOUT)


@pytest.mark.parametrize(("count", "device"), [(1, "auto"), (2, "cuda:0")])
@pytest.mark.usefixtures("dist")
def test_two_processes_on_one_card_are_refused(count, device, cards):
    cards(count)
    with (
        pytest.raises(InputError, match="2 processes have 1 GPU"),
        launch.process_group(config(device), "", 1, 2, 1),
    ):
        pass
