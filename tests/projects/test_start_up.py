import subprocess
import sys

from PIL import Image

from tests.untrained import untrained_run

SLOW = {
    "torchvision",
    "timm",
    "torch._dynamo",
    "sympy",
    "numba",
    "scipy",
    "matplotlib",
    "transformers",
    "cv2",
}


def test_predicting_with_the_default_recipe_imports_nothing_slow(tmp_path):
    """Together these take longer than all the rest."""
    run = untrained_run(tmp_path / "run", "INPUT.SIDES_TEST", 56, "MODEL.DEVICE", "cpu")
    Image.new("RGB", (64, 48)).save(photo := tmp_path / "a.jpg")
    script = "import sys, cpe_wsod.cli; cpe_wsod.cli.main(); print(*sys.modules)"
    command = [
        sys.executable,
        "-c",
        script,
        "predict",
        run,
        photo,
        "--device",
        "cpu",
        "--output",
        tmp_path / "out",
    ]
    printed = subprocess.check_output(command, text=True).split()
    assert "cpe_wsod.predict" in printed and not SLOW.intersection(printed)
