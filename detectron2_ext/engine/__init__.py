"""Training, checkpoints and running a model over a dataset."""
