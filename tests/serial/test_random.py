"""Random agents at the same time give what plain SQLite gives when it runs them one by one."""

import os
from collections import Counter

import pytest

from .model import NotSerial
from .world import run

USUAL_SEEDS = range(14)
SEEDS = range(int(os.environ.get("ANABRANCH_SEEDS", len(USUAL_SEEDS))))
MERGES = [
    "fork",
    "fork of a fork",
    "attempt",
    "refresh",
    "join",
    "publication",
    "refresh of a thread",
]


@pytest.fixture(scope="module")
def events_of(tmp_path_factory):
    """Runs a seed once, whichever test asks first."""
    known = {}

    def events(seed):
        if seed not in known:
            path = tmp_path_factory.mktemp("serial") / "test.db"
            known[seed] = run(path, seed)
            path.unlink()
        return known[seed]

    return events


@pytest.mark.parametrize("seed", SEEDS)
def test_each_merge_is_serial_and_each_refusal_is_needed(events_of, seed):
    assert any(event.startswith("merged") for event in events_of(seed))


def test_the_seeds_reach_every_kind_of_merge_and_refusal(events_of):
    events = sum(map(events_of, {*USUAL_SEEDS, *SEEDS}), Counter())
    print(dict(sorted(events.items())))
    wanted = {f"{verdict} {kind}" for verdict in ("merged", "stale") for kind in MERGES}
    wanted |= {"replayed cell", "other conflict", "redo", "redo that kept steps"}
    assert set(events) == wanted | {"kill", "kill in a node", "collection"}


def test_most_of_the_same_seeds_fail_without_the_check(tmp_path):
    """In the others, whatever is stale happens to have a conflict between writes too."""
    failures = []
    for seed in USUAL_SEEDS:
        try:
            run(tmp_path / f"{seed}.db", seed, stale="ignore")
        except NotSerial as failure:
            failures.append(str(failure))
    print(f"{len(failures)} of {len(USUAL_SEEDS)} seeds fail")
    assert sum("stale work was merged" in it for it in failures) > len(USUAL_SEEDS) / 2
