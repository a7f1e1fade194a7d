"""Models and methods in plain torch. Nothing here reads a config or a file, or imports Detectron2."""
