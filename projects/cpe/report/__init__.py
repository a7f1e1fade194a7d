"""Tables and pages from run folders. Nothing here imports torch, or runs a run's plug-in files."""

from .page import write_page

__all__ = ["write_page"]
