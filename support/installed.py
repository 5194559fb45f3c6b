"""Checks that the installed package works, and has its console. A build without npm would not."""

import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

import anabranch

from .browser import console


def check() -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "check.db")
        with anabranch.open(path) as db:
            db.main.execute("create table t as select 42 as answer")
            assert db.main.fork().execute("select answer from t").rows == [(42,)]
        with console(path) as link, direct.open(urllib.parse.urljoin(link, "app.js")) as script:
            assert script.headers.get_content_type() == "text/javascript"


if __name__ == "__main__":
    check()
