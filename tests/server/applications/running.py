"""Running a client in a process of its own, and looking at what it did."""

import os
import subprocess

import psycopg

from ..clients import PATIENCE_SECONDS


def output_of(*command, url, cwd=None):
    """The command finds the database in `DATABASE_URL`. It must succeed."""
    done = subprocess.run(
        command,
        env={**os.environ, "DATABASE_URL": url, "NO_COLOR": "1"},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rows(url, sql):
    with psycopg.connect(url, autocommit=True) as conn:
        return conn.execute(sql).fetchall()
