"""What a user waits for outside the model."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.evaluation.score import score
from tests.benchmarks.model import row, seconds


def scoring_row(images=5000, each=100):
    """Reading and scoring a VOC-sized result, beside Detectron2's `voc_eval` on the same boxes."""
    from detectron2.evaluation.pascal_voc_evaluation import voc_eval
    from detectron2.utils.file_io import PathManager

    if hasattr(PathManager, "set_logging"):
        PathManager.set_logging(False)  # iopath's telemetry prints a traceback

    rng, names = np.random.default_rng(0), [f"c{i:02d}" for i in range(20)]
    with tempfile.TemporaryDirectory() as name:
        root, rows, lines = Path(name), [], {name: [] for name in names}
        for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
            (root / folder).mkdir(parents=True)
        for i in range(images):
            boxes = np.hstack([rng.integers(0, 200, (each, 2)), rng.integers(20, 200, (each, 2))]).tolist()
            found = list(
                zip(boxes, rng.integers(0, 20, each).tolist(), rng.random(each).tolist(), strict=True)
            )
            objects = "".join(
                f"<object><name>{names[c]}</name><pose>x</pose><truncated>0</truncated><difficult>0</difficult>"
                f"<bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
                "</bndbox></object>"
                for (x, y, w, h), c, _ in found[:3]
            )
            (root / f"Annotations/{i}.xml").write_text(f"<annotation>{objects}</annotation>")
            (root / f"JPEGImages/{i}.jpg").touch()
            for (x, y, w, h), c, value in found:
                rows.append({"image_id": str(i), "category_id": c + 1, "bbox": [x, y, w, h], "score": value})
                lines[names[c]].append(f"{i} {value} {x + 1} {y + 1} {x + w} {y + h}\n")
        split = root / "ImageSets/Main/test.txt"
        split.write_text("".join(f"{i}\n" for i in range(images)))
        (root / "detections.json").write_text(json.dumps(rows))
        for name in names:
            (root / f"{name}.txt").write_text("".join(lines[name]))

        def ours():
            dataset = load_dataset(str(split))
            score(dataset, load_results(root / "detections.json", dataset))

        def stock():
            for name in names:
                voc_eval(f"{root}/{{}}.txt", f"{root}/Annotations/{{}}.xml", str(split), name, 0.5, True)

        return row(*seconds(ours, stock, repeats=1))


def help_row():
    """`cpe --help`, beside a script that imports Detectron2's argument parser."""
    commands = (["-m", "cpe_wsod.cli", "--help"], ["-c", "import detectron2.engine"])
    calls = [
        lambda c=c: subprocess.run([sys.executable, *c], capture_output=True, check=True) for c in commands
    ]
    return row(*seconds(*calls, repeats=2))
