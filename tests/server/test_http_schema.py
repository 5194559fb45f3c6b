"""Generated requests get no 5xx, and every answer is as the OpenAPI document says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .clients import api, ok

# Most requests should get past the look-up of their branch.
CONFIG = """
# A stream that is followed never ends.
[[operations]]
include-operation-id = "changes"
parameters = { "path.branch" = "trial", "query.follow" = "false" }

[[operations]]
exclude-operation-id = ["discard", "get_branch", "changes"]
parameters = { "path.branch" = "trial" }
"""
CHECKS = {
    "positive": "not_a_server_error,content_type_conformance,response_schema_conformance",
    # Some of these are not HTTP at all, and get a 400 without a body.
    "all": "not_a_server_error",
}


@pytest.mark.parametrize("mode", CHECKS)
def test_schemathesis(serve, tmp_path, mode):
    server = serve("--relaxed", "--statement-timeout", "2s")
    with api(server) as client:
        ok(client.post("/v1/branches/main/fork", json={"name": "trial"}))
        ok(client.post("/v1/branches/trial/sql", json={"sql": "create table t as select 1 as a"}))
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {server.token}", "--checks", CHECKS[mode]),
            # A made-up code gets a 401, which below would mean that the token was lost.
            *("--mode", mode, "--exclude-operation-id", "log_in"),
            *("--phases", "examples,fuzzing", "--seed", "0", "--generation-database", "none"),
            *("--max-examples", os.environ.get("ANABRANCH_SEEDS", "15"), "--no-color"),
            *("--suppress-health-check", "all"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 200
    events = server.events("request failed")
    assert max(event["status"] for event in events) < 500
    assert len([event for event in events if event["status"] == 401]) == 0
