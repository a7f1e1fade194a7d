"""The papers' methods. Importing this package registers their components."""

from . import cpe, mil, mist, oicr, pcl

__all__ = ["cpe", "mil", "mist", "oicr", "pcl"]
