"""The review page: one file with its pictures, styles and scripts inside."""

import base64
import hashlib
import json
import os
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from detectron2_ext.data.spec import absolute
from detectron2_ext.utils.drawing import COLOURS
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import atomic_write, first_bytes

from .images import review_images
from .next_command import keeps_recipe, next_command
from .stored_fit import StoredFit

HERE = Path(__file__).parent
# They are joined in this order into one module, so they share their top-level names.
SCRIPTS = ("geometry", "work", "editor", "stage", "pointer", "panels", "save", "controls")
SIGNATURE = b'<meta name="generator" content="cpe review">'


def check_output(path: Path) -> None:
    if os.path.lexists(path) and SIGNATURE not in first_bytes(path):
        raise InputError(f"{path} is in the way, and is not a review page. Move it, or give another --output")


def write_page(fit: StoredFit, count: int, path: Path) -> None:
    name = absolute(str(fit.folder)).name
    review = {
        "key": _storage_key(fit, name),
        "fileStem": re.sub(r"[^A-Za-z0-9_]+", "-", name)[:40].strip("-") or "run",
        "classes": fit.results.classes,
        "colours": COLOURS,
        "command": next_command(fit),
        "images": review_images(fit, count),
    }
    script = "\n".join((HERE / f"scripts/{name}.js").read_text("utf-8") for name in SCRIPTS)
    style = (HERE / "page.css").read_text("utf-8")
    environment = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined)
    environment.filters["csp_hash"] = _csp_hash
    text = environment.get_template("page.html").render(
        name=name,
        review=review,
        script=script,
        style=style,
        keeps_recipe=keeps_recipe(fit),
        has_plugins=bool(fit.settings.get("IMPORTS")),
    )
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))  # a folder's name may not be valid Unicode


def _storage_key(fit: StoredFit, name: str) -> str:
    """Names this run's work in the browser, where all local pages may share one store.

    It holds when the page is written again with other images, and when the run or the page is moved.
    """
    identity = name, fit.results.classes, [record.name for record in fit.dataset.records]
    drawn = [(image.name, image.boxes, image.classes) for image in fit.boxed]
    return hashlib.sha256(json.dumps([identity, drawn]).encode()).hexdigest()[:20]


def _csp_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
