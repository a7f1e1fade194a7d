"""Where the packaged configs are."""

from pathlib import Path

CONFIGS = Path(__file__).parent / "configs"
