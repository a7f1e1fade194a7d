"""Object detectors trained from image tags alone."""

from pathlib import Path

CONFIGS = Path(__file__).parent / "configs"
