"""Submitting training to SLURM."""
