"""A legal hold keeps what would otherwise expire."""

import pytest

from anabranch import NotFound, PermissionDenied
from anabranch.langgraph import AnabranchSaver, AnabranchStore

#: Over before the next call begins, in seconds or in minutes.
INSTANT = 1e-6


def test_a_held_item_outlives_its_ttl(db, main):
    store = AnabranchStore(main, ttl={"refresh_on_read": False})
    db.hold("case", namespace=("users", "7"))
    for user in "78":
        store.put(("users", user), "k", {"user": user}, ttl=INSTANT)
    db.gc()
    store.sweep_ttl()
    assert store.get(("users", "7"), "k").value == {"user": "7"}
    assert [it.namespace for it in store.search(("users",))] == [("users", "7")]
    assert store.list_namespaces() == [("users", "7")]
    assert main.execute("select count(*) from agent.store").rows == [(1,)]
    with pytest.raises(PermissionDenied, match="hold"):
        store.put(("users", "7"), "k", {})

    db.release_hold("case")
    assert (store.get(("users", "7"), "k"), store.list_namespaces()) == (None, [])
    assert store.sweep_ttl() == 1


@pytest.mark.parametrize("what", [{}, {"threads": "loan-*"}, {"namespace": ("users",)}])
def test_a_fork_with_something_held_outlives_its_ttl(db, main, what):
    db.hold("everything")
    held, other = (main.fork(name, ttl=INSTANT) for name in ("held", "other"))
    held.thread("loan-17").save({"n": 1})
    AnabranchStore(held).put(("users", "7"), "k", {})
    other.thread("chat").save({})
    db.hold("case", **what)
    db.release_hold("everything")
    db.gc()
    assert db.branches() == ([held, main] if what else [held, main, other])
    assert held.thread("loan-17").load() == {"n": 1}

    db.release_hold("case")
    with pytest.raises(NotFound, match="expired"):
        held.execute("select 1")


@pytest.mark.parametrize("what", [{"threads": "loan-*"}, {"namespace": ("users",)}])
def test_a_fork_is_kept_for_what_its_parent_has_deleted(db, main, what):
    main.thread("loan-17").save({"n": 1})
    AnabranchStore(main).put(("users",), "k", {})
    main.fork("witness").discard()
    AnabranchSaver(main).delete_thread("loan-17")
    AnabranchStore(main).delete(("users",), "k")
    main.fork("late").discard()
    db.hold("case", **what)
    db.set_retention(discarded=0)
    db.gc()
    assert [it.name for it in db.discarded()] == ["witness"]


def test_a_discarded_branch_with_something_held_stays_restorable(db, main):
    fork = main.fork("fork")
    fork.thread("loan-17").save({"n": 1})
    fork.discard()
    db.hold("case", threads="loan-*")
    assert db.set_retention(discarded=0, dry_run=True).kept == {"discarded fork": "hold case"}
    db.set_retention(discarded=0)
    db.gc()
    assert db.restore("fork").thread("loan-17").load() == {"n": 1}
    with pytest.raises(PermissionDenied, match="hold"):
        fork.discard(purge=True)


def test_an_effect_of_a_held_thread_outlives_its_ttl(db, main):
    db.hold("case", threads="loan-*")
    for thread in ("loan-17", "chat"):
        db.once(thread, lambda _: "first", ttl=INSTANT, thread=thread)
    db.gc()
    assert main.execute("select key from system.effects").rows == [("loan-17",)]
    assert db.once("loan-17", lambda _: "second") == "first"

    db.release_hold("case")
    db.gc()
    db.hold("everything")
    assert main.execute("select key from system.effects").rows == []
