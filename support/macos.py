"""Type-checks our crates and their tests for macOS, on a machine that has nothing of Apple's.

The dependencies' C code is not compiled, and nothing is linked or run.
"""

import os
import subprocess
import sys
from pathlib import Path

from .programs import Program

TARGET = "aarch64-apple-darwin"
ROOT = Path(__file__).parent.parent
# A standard library works only with the very compiler that built it.
RUST = Program(
    "rust-macos", "cargo", conda=f"rust=1.96 rust-std-{TARGET}=1.96", may_be_on_path=False
)


def main() -> int:
    cargo = Path(RUST.require())
    stub, suffix = str(Path(__file__).with_name("empty_output.sh")), TARGET.replace("-", "_")
    environment = os.environ | {
        "PATH": f"{cargo.parent}{os.pathsep}{os.environ['PATH']}",
        "CARGO_INCREMENTAL": "0",
        "CARGO_BUILD_BUILD_DIR": str(ROOT / "target/macos"),
        "CARGO_TARGET_DIR": str(ROOT / "target/macos"),
        "CARGO_PROFILE_DEV_DEBUG": "false",
        # This compiler's Clippy may have other lints than that of `make lint`.
        "RUSTC_WORKSPACE_WRAPPER": "",
        "PYO3_NO_PYTHON": "1",
        f"CC_{suffix}": stub,
        f"AR_{suffix}": stub,
    }
    check = [cargo, "check", "--locked", "--workspace", "--all-targets", "--target", TARGET]
    return subprocess.run(check, env=environment, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
