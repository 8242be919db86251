"""What ships inside users' packages. opforge copies these files, and imports only the patterns."""

from pathlib import Path

FOLDER = Path(__file__).parent
