"""From a config to the arguments and pretrained weights of the models in cpe_core, without Detectron2."""
