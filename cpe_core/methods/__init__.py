"""The built-in parts. Importing this package registers them."""

from . import cpe, mil, mist, oicr, pcl

__all__ = ["cpe", "mil", "mist", "oicr", "pcl"]
