"""The method as tensors in, tensors out. Nothing here knows Detectron2 or a config."""
