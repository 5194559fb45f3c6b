"""The console's TypeScript types are those of the server's OpenAPI document."""

import os
import subprocess
from pathlib import Path

import pytest

from .clients import api

WEB = Path(__file__).parents[2] / "crates/anabranch-console/web"
TYPES = WEB / "src/api-types.ts"
RENEW = "ANABRANCH_UPDATE=1 .venv/bin/pytest tests/server/test_console_types.py"


def test_the_committed_types_are_current(server):
    if not (WEB / "node_modules").is_dir():
        pytest.skip("the console's tools are not installed; `make lint` installs them")
    with api(server) as client:
        document = client.get("/openapi.json").raise_for_status().content
    generated = subprocess.check_output(["node", "generate-types.js"], input=document, cwd=WEB)
    if os.environ.get("ANABRANCH_UPDATE"):
        TYPES.write_bytes(generated)
    is_current = TYPES.read_bytes() == generated
    assert is_current, f"{TYPES.name} is out of date. After `make develop-debug`, run: {RENEW}"
