"""The machine's Chromium under Playwright, and the console's login in it."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .programs import CHROMIUM

_WITHOUT_NETWORK = ["background-networking", "component-update", "sync", "quic", "gpu"]


def find() -> str | None:
    return CHROMIUM.find()


@contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find(),
            args=[f"--disable-{it}" for it in _WITHOUT_NETWORK],
            # It cannot start with its sandbox as root.
            chromium_sandbox=os.geteuid() != 0,
        )


@contextmanager
def console(path: Path, *flags: str) -> Iterator[str]:
    """Run `anabranch ui`, and give its login link."""
    from .server import command

    line = [*command(), "ui", path, "--port", "0", "--no-open", *flags]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0
