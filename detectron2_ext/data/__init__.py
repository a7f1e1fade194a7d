"""Datasets, images and the loader."""
