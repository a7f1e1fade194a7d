"""From a run to the page on which its boxes are corrected. It imports no torch."""

from pathlib import Path

from detectron2_ext.utils.errors import InputError

from .arguments import StrPath, as_path

DEFAULT_IMAGES, MAX_IMAGES = 20, 500
PAGE = "review.html"


def review_run(run: StrPath, *, images: int = DEFAULT_IMAGES, output: StrPath | None = None) -> Path:
    """Write a page for correcting a run's boxes in a browser, and return its path. This is `cpe review`.

    Args:
        run: the folder of a finished fit.
        images: how many training images to correct, up to 500.
        output: the page's file. By default it is review.html in `run`.

    Raises:
        InputError: the run or its training set cannot be read, or another file is in the way.
    """
    if not 1 <= images <= MAX_IMAGES:
        raise InputError(f"a page takes 1 to {MAX_IMAGES} images, not {images}")

    from ..review.page import check_output, write_page
    from ..review.stored_fit import read_fit

    page = as_path(output) if output else as_path(run) / PAGE
    check_output(page)
    write_page(read_fit(as_path(run)), images, page)
    return page
