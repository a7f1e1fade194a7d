"""Time the product beside its baselines, in turn, and write output/bench.json."""

import argparse
import json
from importlib.resources import files
from pathlib import Path

from detectron2_ext.utils.files import write_text

PHOTO = files("matplotlib") / "mpl-data/sample_data/grace_hopper.jpg"


def rows(args):
    from tests.benchmarks import commands, model, predict

    for device in args.devices:
        suffix = "" if device == args.devices[0] else f"_{device}"
        for name, figures in model.model_rows(
            args.dataset, device, args.weights, 2 if device == "cpu" else 10
        ):
            yield name + suffix, figures | {"device": device}
        yield (
            "memory_1200" + suffix,
            model.memory_row(args.dataset, device, args.weights) | {"device": device},
        )
        if not args.model_only:
            photos = None if args.dataset == str(PHOTO) else args.dataset
            for name, figures in predict.predict_rows(args.run, args.baseline_run, photos, device):
                yield name + suffix, figures | {"device": device}
    if not args.model_only:
        from tests.benchmarks import proposals  # needs OpenCV

        yield "selective_search", proposals.selective_search_rows(args.dataset, 30)
        yield "store", proposals.store_rows()
        yield "scoring", commands.scoring_row()
        yield "help", commands.help_row()


def show(name, figures):
    """Print a row, and return it with its ratio to the floor."""
    if "floor_seconds" in figures:
        figures = figures | {"times_floor": figures["seconds"] / figures["floor_seconds"]}
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.3g}"))
    print(f"{name:24}", "  ".join(f"{key} {value}" for key, value in rounded.items()), flush=True)
    return figures


def main():
    import torch  # not at the top: the store's worker imports this file, and its memory is measured

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default=str(PHOTO), help="real images; by default, one photo")
    parser.add_argument(
        "--devices", nargs="+", default=["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    )
    parser.add_argument("--weights", default="hub", help="as MODEL.BACKBONE.WEIGHTS")
    parser.add_argument("--run", help="a run of cpe fit; by default, one with random weights")
    parser.add_argument("--baseline-run", help="the same for fit_no_masks.yaml")
    parser.add_argument("--model-only", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("output/bench.json"))
    args = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    results = {}
    for name, figures in rows(args):
        results[name] = show(name, figures)
        write_text(args.output, json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
