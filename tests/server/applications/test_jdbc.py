"""PostgreSQL's JDBC driver."""

from pathlib import Path

import pytest

from support.programs import JAVA, JDBC

from .running import output_of

HERE = Path(__file__).parent


def test_metadata_and_a_batch(url, conn):
    compiler, driver = JAVA.find(), JDBC.find()
    if not compiler or not driver:
        pytest.skip("Java or the JDBC driver is not installed: make programs")
    conn.execute((HERE / "lending.sql").read_text())
    java = [Path(compiler).with_name("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    printed = output_of(*java, "--class-path", driver, HERE / "Jdbc.java", url=url)
    assert printed == "done\n", printed
