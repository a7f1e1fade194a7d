"""The paper's model trained from one start in bf16 and in fp32: each loss's mean over runs of iterations."""

import argparse

import torch

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.engine import splits
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.run import Mode, check_inputs
from detectron2_ext.engine.trainer import Trainer

SHORT = (
    *("DATASETS.TEST", "[]", "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN", "200", "INPUT.SIDES_TRAIN", "320"),
    *(
        "SOLVER.IMS_PER_BATCH",
        "1",
        "SOLVER.BASE_LR",
        "0.001",
        "SOLVER.MAX_ITER",
        "60",
        "SOLVER.WARMUP_ITERS",
        "0",
    ),
)


def curve(*options):
    """The losses' names, and their values [images, losses]."""
    cfg = load_config("voc07.yaml", [*SHORT, *options], CONFIGS)
    job = check_inputs(cfg, Mode(overwrite=True))  # which writes nothing
    items = splits.training_items([splits.with_proposals(*job.train[0])], job.model.classes)
    trainer = Trainer(cfg, job.model, Mapper(cfg, job.model, training=True), items, {}, cfg.SOLVER.MAX_ITER)
    images = [image for iteration in trainer.iterations for image in trainer.run_step(iteration).losses]
    return images[0].names, torch.stack([image.values for image in images])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("options", nargs=argparse.REMAINDER, metavar="KEY VALUE")
    args = parser.parse_args()
    for precision in ("bf16", "fp32"):
        names, values = curve("DATASETS.TRAIN", args.dataset, *args.options, "MODEL.PRECISION", precision)
        for name, curve_values in zip(names, values.T, strict=True):
            print(
                f"{precision} {name:13}",
                *(f"{part.mean():.4f}" for part in curve_values.chunk(6)),
                flush=True,
            )


if __name__ == "__main__":
    main()
