"""Both ends of a sync, as rows that can be compared. Delta is read by the `deltalake` package."""

import os
import time
from collections import Counter

from deltalake import DeltaTable

SEEDS = range(int(os.environ.get("ANABRANCH_SEEDS", "2")))
PATIENCE_SECONDS = 60


def delta_rows(place, columns=None, **options):
    table = DeltaTable(str(place)).to_pyarrow_table(columns=columns, engine="datafusion", **options)
    return [tuple(row.values()) for row in table.to_pylist()]


def history(place):
    """Oldest first, without `_time` and `_seq`."""
    rows = sorted(delta_rows(f"{place}_history"), key=lambda row: row[3])
    assert [row[3] for row in rows] == sorted({row[3] for row in rows})
    return [(op, commit, *cells) for op, commit, _, _, *cells in rows]


def replayed(place):
    """The rows that the history leads to. It fails if a row goes that was not there."""
    rows = Counter()
    for op, _, *cells in history(place):
        rows[tuple(cells)] += -1 if op in ("delete", "update_preimage") else 1
        assert rows[tuple(cells)] >= 0
    return +rows


def assert_synced(branch, lake, table):
    own = Counter(branch.execute(f"select * from {table}").rows)
    assert Counter(delta_rows(f"{lake}/{table}")) == own
    assert replayed(f"{lake}/{table}") == own


def eventually(check):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)
