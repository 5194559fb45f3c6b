"""Collection keeps the merge base of any two branches, and no more."""

import random

import pytest

from anabranch import NotFound


@pytest.fixture
def counters(db, main):
    db.set_retention(history=0)
    for table in "tu":
        main.executescript(f"create table {table} (id integer primary key, n)")
        main.execute(f"insert into {table} values (1, 0)")
        main.set_merge_rule(table, "n", "sum")
    return main


def add(branch, amount, table="t"):
    branch.execute(f"update {table} set n = n + ?", [amount])


def total(branch, table="t"):
    return branch.execute(f"select n from {table}").rows[0][0]


def test_siblings_merge_again_after_the_history_window(db, counters):
    one, other, bases = counters.fork(), counters.fork(), []
    for turn in range(1, 4):
        add(one, 1)
        bases.append(one.head)
        other.merge_all([one])
        assert total(other) == 111 * turn - 110
        add(one, 10)
        add(other, 100)
        db.gc()
    with pytest.raises(NotFound, match="expired"):
        one.at(bases[1])


@pytest.mark.parametrize("place", ["file"], indirect=True)
@pytest.mark.parametrize("seed", range(6))
def test_any_branches_merge_after_any_collection(db, counters, seed):
    """Each write adds a bit of its own, so a merge must give the union of the two sides' bits."""
    pick, branches, bits = random.Random(seed), [counters], iter(range(62))
    for _ in range(60):
        source, target = pick.choice(branches), pick.choice(branches)
        match pick.randrange(8):
            case 0 if len(branches) < 5:
                branches.append(source.fork())
            case 1 if source != counters and len(branches) > 3:
                branches.remove(source)
                source.discard(purge=True)
            case 2 | 3 | 4 | 5 if source != target:
                tables = pick.choice([None, None, ["t"], ["u"]]) if seed % 2 else None
                expected = [total(source, it) | total(target, it) for it in tables or "tu"]
                db.gc()
                target.merge_all([source], tables=tables, stale="ignore")
                assert [total(target, it) for it in tables or "tu"] == expected
            case _ if len(branches) < 3:
                branches.append(source.fork())
            case _:
                add(source, 1 << next(bits), pick.choice("tu"))
