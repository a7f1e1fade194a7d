"""Batches and several images at once give what one image at a time does."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cpe_core.models.sample import Sample, View
from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.engine import throughput
from detectron2_ext.engine.build import build_model
from detectron2_ext.utils.progress import in_background
from tests.tiny_fit import TINY_FIT

WIDE, TALL = (64, 96), (96, 64)


@pytest.fixture
def model():
    cfg = load_config(
        "fit.yaml", [*TINY_FIT, "MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32"], CONFIGS
    ).clone()
    cfg.DATASETS.update(CLASSES=("a", "b"), CATEGORY_IDS=(1, 2))
    return build_model(cfg).eval()


@pytest.fixture
def four_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(threads)


def sample_of(seed, *sizes):
    generator = torch.Generator().manual_seed(seed)
    images = [torch.randint(256, (*size, 3), dtype=torch.uint8, generator=generator) for size in sizes]
    return Sample(str(seed), [View(sizes[0], size, False) for size in sizes], torch.zeros(0, 4), images)


def test_views_of_one_size_share_a_batch_and_keep_their_order(model, monkeypatch):
    samples = [sample_of(0, WIDE), sample_of(1, TALL, WIDE), None, *(sample_of(i, WIDE) for i in range(3, 8))]
    wanted = [sample and list(map(model.feature_map, sample.images)) for sample in samples]
    samples[3].feature_maps = wanted[3]  # as from the cache
    batches, compute = [], model.feature_maps
    monkeypatch.setattr(
        model, "feature_maps", lambda images: batches.append(images.shape[:3]) or compute(images)
    )
    monkeypatch.setattr(throughput, "takes_batches", lambda _: True)
    monkeypatch.setattr(throughput, "BATCH_IMAGES", 6)
    monkeypatch.setattr(throughput, "BATCH_PIXELS", 3 * 64 * 96)
    results = throughput.map_samples(
        model, range(8), lambda i: (samples[i], i), lambda sample, i: (i, sample and sample.feature_maps)
    )
    torch.testing.assert_close(list(results), list(enumerate(wanted)), atol=4e-3, rtol=0)
    assert batches == [(3, *WIDE), (1, *WIDE), (1, *TALL), (2, *WIDE)]


def test_images_run_side_by_side_and_leave_the_callers_threads_alone(model, four_threads):
    both = threading.Barrier(2, timeout=60)

    def finish(sample, _):
        both.wait()
        return torch.get_num_threads(), model.feature_map(sample.images[0])

    results = list(throughput.map_samples(model, [0, 1], lambda i: (sample_of(i, WIDE), None), finish))
    wanted = [(2, model.feature_map(sample_of(i, WIDE).images[0])) for i in (0, 1)]
    torch.testing.assert_close(results, wanted, atol=4e-3, rtol=0)
    with ThreadPoolExecutor() as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 4


def test_a_plug_ins_module_runs_on_the_callers_thread(model, four_threads):
    model.head.theirs = type("Theirs", (torch.nn.Module,), {"__module__": "their_file"})()
    threads = throughput.map_samples(
        model, range(4), lambda _: (None, None), lambda *_: threading.get_ident()
    )
    assert set(threads) == {threading.get_ident()}


def test_a_background_iterator_keeps_its_items_and_its_error():
    def items():
        yield from (None, 0, threading.get_ident())
        raise KeyError

    ahead = in_background(items())
    assert (next(ahead), next(ahead)) == (None, 0) and next(ahead) != threading.get_ident()
    with pytest.raises(KeyError):
        next(ahead)
    assert list(in_background(iter("ab"))) == ["a", "b"]
