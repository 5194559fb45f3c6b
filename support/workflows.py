"""Lints the workflows in `.github`, which only GitHub can run."""

import subprocess
import sys

from .programs import ACTIONLINT

if __name__ == "__main__":
    sys.exit(subprocess.run([ACTIONLINT.require()]).returncode)
