"""The `anabranch` command, which is the Rust one run in this process."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # Python's handler would only note a Ctrl-C, for after the command has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["anabranch", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
