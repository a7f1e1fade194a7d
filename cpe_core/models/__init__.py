"""The detector around a head: backbones, the box head, views of an image, and postprocessing."""
