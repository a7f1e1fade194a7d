"""Our extension of CPE to a frozen backbone, for `cpe fit`. Importing it registers its components."""

from . import dense_detector, map_contrast, peaks

__all__ = ["dense_detector", "map_contrast", "peaks"]
