"""Measures `pip install` of the last commit from its git URL, from cold, and fails past the limits.

The levers are the release profile in `Cargo.toml`, and the dependencies' features.
`cargo build --release --timings -p anabranch-py` shows where the time goes.
"""

import os
import resource
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

MAX_CPU_MINUTES = 20
MAX_MEGABYTES = 60
ROOT = Path(__file__).parent.parent.resolve()
#: These could bring in an earlier build, or change this one.
_BUILD_VARIABLES = (
    "CARGO_BUILD_",
    "CARGO_PROFILE_",
    "CARGO_TARGET_DIR",
    "MATURIN_",
    "RUSTC_",
    "RUSTFLAGS",
)


def cpu_minutes_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) / 60


def main() -> int:
    plain = {name: it for name, it in os.environ.items() if not name.startswith(_BUILD_VARIABLES)}
    with tempfile.TemporaryDirectory(prefix="anabranch-install-") as folder:
        venv.create(folder, with_pip=True)
        before = cpu_minutes_of_children()
        install = [f"{folder}/bin/pip", "install", "--no-cache-dir", f"git+{ROOT.as_uri()}"]
        subprocess.run(install, check=True, env=plain, cwd=folder)
        minutes = cpu_minutes_of_children() - before
        [module] = Path(folder).glob("lib/*/site-packages/anabranch/_native*.so")
        megabytes = module.stat().st_size / 1e6
    print(f"The install took {minutes:.1f} CPU-minutes; the limit is {MAX_CPU_MINUTES}.")
    print(f"The native module is {megabytes:.1f} MB; the limit is {MAX_MEGABYTES}.")
    return minutes > MAX_CPU_MINUTES or megabytes > MAX_MEGABYTES


if __name__ == "__main__":
    sys.exit(main())
