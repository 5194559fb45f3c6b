"""A PostgreSQL database to follow."""

from collections import Counter

import psycopg


class Source:
    def __init__(self, url):
        self.url, self._connection = url, None

    def run(self, sql, params=None):
        if self._connection is None:
            self._connection = psycopg.connect(self.url, autocommit=True)
        cursor = self._connection.execute(sql, params)
        return cursor.fetchall() if cursor.description else None

    def disconnect(self):
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def differences(self, branch, *tables):
        """The rows that only one side has, by table."""
        found = {}
        for table in tables:
            select = f"select * from {table}"
            there, here = Counter(self.run(select)), Counter(branch.execute(select).rows)
            if there != here:
                found[table] = {"there": there - here, "here": here - there}
        return found

    def leftovers(self):
        """The names of its slots and publications."""
        return self.run(
            "select slot_name from pg_replication_slots where database = current_database()"
            " union all select pubname from pg_publication"
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect()
