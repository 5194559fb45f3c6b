"""Runs a command beside a PostgreSQL and an S3 server, for the tests of shared storage in Rust.

Each `ANABRANCH_TEST_*` variable holds the start of a URL, which any new name completes.
"""

import os
import subprocess
import sys
from contextlib import ExitStack

from . import postgres, s3


def main(command: list[str]) -> int:
    environment = dict(os.environ)
    with ExitStack() as servers:
        if programs := postgres.find_programs():
            url = servers.enter_context(postgres.Postgres(programs)).url
            environment["ANABRANCH_TEST_POSTGRES"] = f"{url}?schema="
        if program := s3.find_program():
            environment |= servers.enter_context(s3.Minio(program)).environment()
            environment["ANABRANCH_TEST_S3"] = f"s3://{s3.BUCKET}/"
        for name in ("ANABRANCH_TEST_POSTGRES", "ANABRANCH_TEST_S3"):
            if name not in environment:
                print(f"skipping the tests of {name}: its server is not installed", file=sys.stderr)
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
