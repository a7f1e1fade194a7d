"""The built-in parts. Importing this package registers them."""

from . import cpe, mil, oicr

__all__ = ["cpe", "mil", "oicr"]
