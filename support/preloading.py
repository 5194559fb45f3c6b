"""Libraries that stand in for a process's system calls."""

import subprocess
from pathlib import Path


def compile_library(source: Path, folder: Path) -> Path:
    """The result is for `LD_PRELOAD`."""
    library = folder / f"{source.stem}.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library
