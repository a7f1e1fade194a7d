"""Copy Detectron2's Python files from a conda prefix into the environment that runs this script.

Detectron2 is not on PyPI, and conda-forge's builds are for an older Python and torch. Their compiled
operators fit only those two. This project calls none, so they are left out.
"""

import shutil
import sys
import sysconfig
from pathlib import Path

REPLACED = {
    "_C.py": """\
def __getattr__(name):
    raise AttributeError(
        f"{name} needs Detectron2's compiled operators, which `make env` leaves out. To get them: "
        "pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git"
    )
""",
    # COCOEvaluator's compiled loops give the same figures as pycocotools.
    "evaluation/fast_eval_api.py": "from pycocotools.cocoeval import COCOeval as COCOeval_opt\n",
}
# As in detectron2_ext.modeling, for programs that import Detectron2 before it.
WITHOUT_TORCHSCRIPT = """
import torch
vars(torch.jit).setdefault("script", lambda function: function)
"""


def main(prefix: Path) -> None:
    site = Path(sysconfig.get_path("purelib"))
    (source,) = {path.resolve() for path in prefix.glob("lib/python*/site-packages")}
    for folder in source.glob("detectron2*"):  # the package and its metadata
        shutil.copytree(folder, site / folder.name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    package = site / "detectron2"
    for name, text in REPLACED.items():
        (package / name).write_text(text, "utf-8")
    with open(package / "__init__.py", "a", encoding="utf-8") as file:
        file.write(WITHOUT_TORCHSCRIPT)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
