"""Timings and accuracy beside the alternatives. Run ``python -m benchmarks --help``."""

import sys
from pathlib import Path

MODELS = Path(__file__).parents[1] / "models"
sys.path.insert(0, str(MODELS))
