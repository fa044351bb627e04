"""Small seeded models, as transformers saves them and as PyTorch exports them. See `make`."""

from pathlib import Path

FOLDER = Path(__file__).parent
