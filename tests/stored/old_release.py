"""A process of release 0.1 that has a database open.

By default it is a replay of the statements and requests by which that release reads and writes. If
`ANABRANCH_OLD_PYTHON` names a Python that has the release, the tests also run with the real one.
"""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import psycopg

from .places import File, Prefix, Schema

OLD_PYTHON = os.environ.get("ANABRANCH_OLD_PYTHON")
#: In an S3 record, the count of writes and their ids.
HEADER_BYTES = 520


class OnFile:
    def __init__(self, place: File):
        self.outer = sqlite3.connect(place.url, isolation_level=None)
        self.outer.execute("pragma trusted_schema = off")

    def version(self):
        return self.outer.execute("pragma user_version").fetchone()[0]

    def can_do(self):
        statements = {
            "SELECT data FROM records WHERE name = ?": ["ref/main"],
            "INSERT INTO records VALUES (?1, ?2) ON CONFLICT DO UPDATE SET data = ?2": ["a", b""],
            "DELETE FROM records WHERE name = ?": ["ref/main"],
            "INSERT INTO packs VALUES (?, ?, ?)": [1 << 50, b"", b""],
            "DELETE FROM packs WHERE first = ?": [1 << 16],
        }
        return [sql for sql, values in statements.items() if self._works(sql, values)]

    def _works(self, sql, values):
        self.outer.execute("BEGIN IMMEDIATE")
        try:
            return self.outer.execute(sql, values).fetchall() is not None
        except sqlite3.OperationalError:
            return False
        finally:
            self.outer.execute("ROLLBACK")

    def close(self):
        self.outer.close()


class OnPostgres:
    READ = "SELECT data, changed FROM {s}.records WHERE name = %s"

    def __init__(self, place: Schema):
        self.schema, self.session = place.name, psycopg.connect(place.server, autocommit=True)

    def version(self):
        return self._run(self.READ, [b"~format"]).fetchone()[0][0]

    def can_do(self):
        write = "SELECT {s}.write(1, 1, true, '{{}}', '{{}}', '{{}}', %s, NULL, %s, NULL)"
        statements = {
            self.READ: [b"ref/main"],
            write: [b"note/new", b"value"],
            # From the function's body, for a call that was under way, and from a collection.
            "UPDATE {s}.records SET changed = clock_timestamp() WHERE name = %s": [b"~format"],
            "DELETE FROM {s}.records WHERE name = %s": [b"~format"],
            "INSERT INTO {s}.packs VALUES (%s, '', '')": [1 << 50],
            "DELETE FROM {s}.packs WHERE first = %s": [1 << 16],
        }
        return [sql for sql, values in statements.items() if self._works(sql, values)]

    def _run(self, sql, values):
        return self.session.execute(sql.format(s=self.schema), values)

    def _works(self, sql, values):
        try:
            with self.session.transaction(force_rollback=True):
                return self._run(sql, values) is not None
        except psycopg.Error:
            return False

    def close(self):
        self.session.close()


class OnS3:
    """It takes the lease of the fixture's killed process for its own."""

    MARK = "nodes/format.r"

    def __init__(self, place: Prefix):
        self.place = place
        swapped = ("records/ref/", "records/kept/", "records/journal/", "records/lease/")
        keys = [key for key in place.names() if key.startswith(swapped)]
        keys += ["records/collector.r", "records/audit.r", "records/replacements.r"]
        self.seen = {key: reply for key in keys if self._is_value(reply := self._get(key))}
        self.marked_at = self._get(self.MARK).headers["Last-Modified"]

    def _get(self, key):
        return self.place.request("GET", key)

    def _is_value(self, reply):
        return reply.body[HEADER_BYTES:].startswith(b"v:")

    def version(self):
        mark = self._get(self.MARK)
        assert self._is_value(mark)
        return mark.body[HEADER_BYTES + 2]

    def can_do(self):
        found = [f"read {key}" for key in self.seen if self._is_value(self._get(key))]
        for key, reply in self.seen.items():
            # As from a process that was paused just before it sent this.
            condition = {"If-Match": reply.headers["ETag"]}
            if self.place.request("PUT", key, reply.body, condition).status == 200:
                found.append(f"swap {key}")
        is_dismissed = self._get(self.MARK).headers["Last-Modified"] != self.marked_at
        return found + ([] if is_dismissed else ["write any other record"])

    def close(self):
        pass


def replay(place):
    return closing({File: OnFile, Schema: OnPostgres, Prefix: OnS3}[type(place)](place))


WORKER = """
import json, sys, anabranch
db = anabranch.open(sys.argv[1])
db.gc()
db.main.execute("create table by_the_old_release (n)")
waiting, merged = db.branch("waiting"), db.branch("merged")
writing = waiting.connect()
writing.execute("insert into notes (n) values (1)")
actions = {
    "finish a transaction": writing.commit,
    "commit": lambda: db.main.execute("insert into by_the_old_release values (1)"),
    "save": lambda: db.main.thread("old").save({"n": 1}),
    "fork": lambda: db.main.fork("old"),
    "discard": merged.discard,
    "delete a tag": lambda: db.delete_tag("loaded"),
    "change the rules": lambda: db.create_role("old"),
    "collect": db.gc,
    "erase": lambda: db.erase(thread="loan-19"),
    "make a token": lambda: db.create_token("admin"),
    "act once": lambda: db.once("old", lambda _: 1),
    "open": lambda: anabranch.open(sys.argv[1], create=True),
}
print(flush=True)
sys.stdin.readline()
errors = dict.fromkeys(actions)
for name, action in actions.items():
    try:
        action()
    except anabranch.Error as error:
        errors[name] = str(error)
print(json.dumps(errors), flush=True)
"""


class Real:
    def __init__(self, url):
        line, pipe = [OLD_PYTHON, "-I", "-c", WORKER, url], subprocess.PIPE
        self.process = subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True)
        assert self.process.stdout.readline()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def errors(self):
        """By action, or `None` where that succeeded."""
        print(file=self.process.stdin, flush=True)
        self.process.send_signal(signal.SIGCONT)
        return json.loads(self.process.stdout.readline())

    def close(self):
        with self.process:
            self.process.kill()
