"""Our extension of CPE to a frozen backbone, for `cpe fit`. Importing it registers its components."""

from . import map_contrast, peaks

__all__ = ["map_contrast", "peaks"]
