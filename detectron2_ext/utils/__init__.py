"""Errors, files, progress, box geometry and drawing. Nothing here knows a dataset or a model."""
