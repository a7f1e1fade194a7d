"""Errors, files, progress and drawing. Nothing here knows a dataset or a model."""
