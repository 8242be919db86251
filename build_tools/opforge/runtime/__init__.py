"""What ships inside users' packages. opforge copies these files and never imports them."""

from pathlib import Path

FOLDER = Path(__file__).parent
