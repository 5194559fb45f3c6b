"""Each agent framework's sessions, beside that framework's own store on SQLite."""

import subprocess
import sys
from pathlib import Path


def run(quick: bool) -> None:
    # The frameworks have a virtual environment of their own, inside this one.
    python = Path(sys.prefix, "frameworks/bin/python")
    subprocess.run([python, "-m", __name__, *(["50", "1"] if quick else ["200", "3"])], check=True)
