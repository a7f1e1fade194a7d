"""The page on which a user corrects a run's boxes. Nothing here imports torch, or runs a run's plug-ins."""
