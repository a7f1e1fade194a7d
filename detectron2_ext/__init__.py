"""Everything that knows Detectron2. Importing this package alone loads nothing heavy."""
