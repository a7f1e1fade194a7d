"""The built-in parts. Importing this package registers them."""

from . import cpe, map_contrast, mil, mist, oicr, pcl, peaks

__all__ = ["cpe", "map_contrast", "mil", "mist", "oicr", "pcl", "peaks"]
