"""The paper's VGG16 model beside the plain reference: time, memory and the arithmetic floor."""

import itertools
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch

from cpe_wsod import CONFIGS
from detectron2_ext.builders.pretrained import fetch_weights, load_pretrained
from detectron2_ext.config import load_config
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.loader import Item
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.trainer import Trainer
from detectron2_ext.proposals.source import get_proposals
from tests.reference.detector import Detector

SIDES = (480, 688, 1200)
# KEY VALUE options, with which `tests/gpu.sh --cpu` shrinks the model in every process
OPTIONS = json.loads(os.environ.get("BENCH_OPTIONS", "[]"))


def seconds(*functions, repeats):
    """Each function's best time, taking them in turn."""
    best = [float("inf")] * len(functions)
    for _, (i, function) in itertools.product(range(repeats), enumerate(functions)):
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        best[i] = min(best[i], time.perf_counter() - start)
    return best


def matrix_rate(device, dtype):
    """FLOP a second of a large product, by the faster of a linear layer and a 1 x 1 convolution."""
    x, w = torch.randn(2048, 4096).to(device, dtype), torch.randn(4096, 4096).to(device, dtype)
    linear, conv = torch.nn.functional.linear, torch.nn.functional.conv2d
    ways = (lambda: linear(x, w), lambda: conv(x[None, None].permute(0, 3, 1, 2), w[..., None, None]))
    return 2 * 2048 * 4096**2 / min(seconds(*ways, repeats=3))


def flops(model, sample, training):
    """The products in the convolutions, fc6 and fc7. Training adds those of the gradients."""
    total = 0
    for view in sample.views:
        (height, width), trained_before = view.size, False
        for layer in model.backbone.features:
            if isinstance(layer, torch.nn.MaxPool2d):
                height, width = height // 2, width // 2
            elif isinstance(layer, torch.nn.Conv2d):
                trained = training and layer.weight.requires_grad
                total += 2 * layer.weight.numel() * height * width * (1 + trained + trained_before)
                trained_before |= trained
        weights = sum(fc.weight.numel() for fc in model.box_head.fcs)
        total += 2 * weights * len(sample.proposals) * (3 if training else 1)
    return total


class Setup:
    """One real image with its proposals. A step is one image and one iteration, as on each of 4 GPUs."""

    def __init__(self, dataset, device, weights):
        self.device, self.weights = device, weights
        records = inspect_images(load_dataset(dataset, boxes=False).records[:10])
        proposals = get_proposals(records)
        row = max(range(len(records)), key=lambda i: len(proposals[i]))
        self.item = Item(replace(records[row], tags=(3, 14)), proposals, row)

    def config(self, side, *options):
        settings = [*OPTIONS, "DATASETS.CLASSES", list(map(str, range(20))), "SOLVER.IMS_PER_BATCH", 1]
        settings += [
            *("SOLVER.MAX_ITER", 1000),  # more steps than any row times
            "MODEL.DEVICE",
            self.device,
            "MODEL.BACKBONE.WEIGHTS",
            self.weights,
            "INPUT.SIDES_TRAIN",
            side,
            *options,
        ]
        return load_config("voc07.yaml", settings, CONFIGS)

    def model(self, *options):
        cfg = self.config(688, *options)
        model = build_model(cfg)
        if path := fetch_weights(cfg):
            load_pretrained(model, path)
        return model

    def sample(self, model, side, training, *options):
        record, proposals, row = self.item
        return Mapper(self.config(side, *options), model, training)(record, proposals[row])

    def our_step(self, model, side):
        cfg = self.config(side)
        return partial(
            Trainer(cfg, model, Mapper(cfg, model, True), [self.item], {}, cfg.SOLVER.MAX_ITER).run_step, 0
        )

    def plain_step(self, plain, mapper):
        optimizer, (record, proposals, row) = plain.optimizer(2e-3 / 3), self.item
        return lambda: plain.step(optimizer, mapper(record, proposals[row]))


def process(stock):
    """A process to call functions in. A `stock` one goes without the huge pages that our import turns on."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with patch.dict(os.environ, {"THP_MEM_ALLOC_ENABLE": "0"} if stock else {}):
        pool.submit(int).result()
    return pool


@cache
def _plain_jobs(*arguments):
    setup = Setup(*arguments)
    model = setup.model()
    plain = Detector(model)
    jobs = {side: setup.plain_step(plain, Mapper(setup.config(side), model, True)) for side in SIDES}
    return jobs | {"inference": lambda: plain.predict(setup.sample(model, 688, False))}


def _run_plain(job, *arguments):
    seconds(_plain_jobs(*arguments)[job], repeats=1)  # which waits for the GPU


def row(ours, baseline, **more):
    return {"speedup": baseline / ours, "seconds": ours, "baseline_seconds": baseline, **more}


def model_rows(dataset, device, weights, repeats):
    """Yields each row's name and figures."""
    with process(stock=True) as pool:
        yield from _rows(
            Setup(dataset, device, weights),
            lambda job: pool.submit(_run_plain, job, dataset, device, weights).result(),
            repeats,
        )


def _rows(setup, plain, repeats):
    device = setup.device
    model, exact = setup.model(), setup.model("MODEL.PRECISION", "fp32")
    rates = {m: matrix_rate(device, m.dtype) for m in (model, exact)}

    def floor(m, sample, training):
        return {"floor_seconds": flops(m, sample, training) / rates[m], "proposals": len(sample.proposals)}

    totals = []
    for side in SIDES:
        steps = [setup.our_step(m, side) for m in (model, exact)]
        steps.append(partial(plain, side))
        if side == SIDES[0] or device != "cpu":
            seconds(*steps, repeats=1)  # warm up
        ours, in_fp32, baseline = seconds(*steps, repeats=repeats)
        totals.append((ours, in_fp32, baseline))
        sample = setup.sample(model, side, True)
        yield f"train_step_{side}", row(ours, baseline, **floor(model, sample, True))
        yield f"train_step_fp32_{side}", row(in_fp32, baseline, **floor(exact, sample, True))
    ours, in_fp32, baseline = (sum(times) / len(SIDES) for times in zip(*totals, strict=True))
    yield "train_step", row(ours, baseline)
    yield "train_step_fp32", row(in_fp32, baseline)

    steps = setup.our_step(model, 688), setup.our_step(setup.model("WSOD.PLUGINS", "()"), 688)
    with_cpe, without = seconds(*steps, repeats=2 * repeats + 1)
    yield "cpe_over_oicr", row(with_cpe, without, extra_percent=100 * (with_cpe / without - 1))

    model.eval()
    ways = (lambda: model([setup.sample(model, 688, False)]), partial(plain, "inference"))
    times = seconds(*ways, repeats=1 if device == "cpu" else repeats)
    yield "inference", row(*times, **floor(model, setup.sample(model, 688, False), False))


def memory_row(dataset, device, weights):
    """Peak memory at side 1200, each in a process of its own."""

    def peak(who):
        with process(stock=who == "plain") as pool:
            return pool.submit(_peak_gb, dataset, device, weights, who).result()

    ours, baseline, doubled = peak("ours"), peak("plain"), peak("doubled")
    return {
        "speedup": baseline / ours,
        "gb": ours,
        "baseline_gb": baseline,
        "gb_with_4000_proposals": doubled,
    }


def resident_gb(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e9


def _peak_gb(dataset, device, weights, who):
    """Two iterations, so that momentum is counted. On a CPU it is the process's peak, less the libraries."""
    setup = Setup(dataset, device, weights)
    before = resident_gb("VmRSS")
    model = setup.model()
    if who == "plain":
        step = setup.plain_step(Detector(model), Mapper(setup.config(1200), model, True))
        del model
    else:
        step = setup.our_step(model, 1200)
        if who == "doubled":
            bag = model.bag
            model.bag = lambda sample, _: bag(replace(sample, proposals=sample.proposals.repeat(9, 1)[:4000]))
    step(), step()
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    return resident_gb("VmHWM") - before
