"""Checkpoints without a framework."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest

import anabranch

pytestmark = pytest.mark.everywhere


@pytest.fixture
def thread(main):
    main.execute("create table pulls (loan, score)")
    return main.thread("loan-17")


def pulls(branch):
    return branch.execute("select * from pulls").rows


def test_load_save_and_history(main, thread):
    assert thread.load() is None
    first = thread.save({"step": "collect"}, {"by": "intake"})
    second = thread.save({"step": "pull"})
    assert main.thread("loan-17").load() == {"step": "pull"}
    assert thread.load(at=first) == {"step": "collect"}
    third = thread.save({"step": "retry"})
    history = thread.history()
    assert [(c.id, c.parent) for c in history] == [(third, first), (second, first), (first, None)]
    assert (history[2].metadata, history[2].data_commit) == ({"by": "intake"}, main.head)
    with pytest.raises(anabranch.NotFound, match="no checkpoint"):
        thread.load(at="unknown")


def test_values_come_back_exactly(place):
    state = {
        "odd": ["a\0b", "a\ud800b", 2**64, -(10**5000), float("nan"), -0.0, b"\xff", True, 1],
        "typed": (Decimal("0.10"), date(2026, 1, 2), datetime.now(UTC), timedelta(1), uuid4()),
        "nested": {1: {"x"}, (2, "\udc00"): None, "messages": [{"content": "long " * 99}] * 3},
    }
    with anabranch.open(place) as db:
        db.main.thread("t").save(state, {"n": 2**64})
    with anabranch.open(place) as db:
        [saved] = db.main.thread("t").history()
    assert saved.state["odd"].pop(3) == state["odd"].pop(3)
    assert (repr(saved.state), saved.metadata) == (repr(state), {"n": 2**64})


def test_bad_states_are_refused(thread):
    loop = []
    loop.append(loop)
    for state, error, cause in [
        (["a"], anabranch.InvalidInput, "dictionary"),
        ({1: 2}, anabranch.InvalidInput, "text keys"),
        ({"x": object()}, anabranch.InvalidInput, "type object cannot be stored"),
        ({"x": loop}, anabranch.LimitExceeded, "200 deep"),
        ({"x": bytes(257 << 20)}, anabranch.LimitExceeded, "256 MiB"),
    ]:
        with pytest.raises(error, match=cause):
            thread.save(state)
    assert thread.history() == []


def test_a_second_writer_is_busy_until_it_reloads(main, thread):
    rival = main.thread("loan-17")
    thread.load()
    rival.save({"by": "rival"})
    with pytest.raises(anabranch.Busy, match="load it again"):
        thread.save({"by": "me"})
    assert thread.load() == {"by": "rival"}
    thread.save({"by": "me"})


def test_a_step_commits_sql_and_state_together(main, thread):
    with thread.step() as step:
        step.execute("insert into pulls values (?, ?)", (17, 712))
        step.state["step"] = "run_rules"
    commit = main.log(limit=1)[0]
    assert (commit.thread_id, commit.checkpoint_id) == ("loan-17", step.checkpoint_id)

    def attempt(spoil):
        with thread.step() as step:
            step.execute("delete from pulls")
            spoil(step)

    with pytest.raises(ZeroDivisionError):
        attempt(lambda step: 1 / 0)
    with pytest.raises(anabranch.InvalidInput):
        attempt(lambda step: step.state.update(step=object()))
    assert thread.load() == {"step": "run_rules"}
    with pytest.raises(anabranch.Busy):
        attempt(lambda step: main.thread("loan-17").save({}))
    assert pulls(main) == [(17, 712)]


def test_a_fork_has_state_and_data_as_they_were(db, main, thread):
    for score in (700, 710, 720):
        with thread.step() as step:
            step.execute("insert into pulls values (17, ?)", (score,))
            step.state["score"] = score
    db.set_retention(history=0)
    db.gc()
    other = thread.fork("what-if", at=thread.history()[-1].id)
    assert (other.branch.name, other.load()) == ("what-if", {"score": 700})
    assert pulls(other.branch) == [(17, 700)]
    assert (thread.load(), len(pulls(main))) == ({"score": 720}, 3)


def test_a_step_goes_on_from_the_checkpoint_that_was_loaded(thread):
    first = thread.save({"n": 1})
    thread.save({"n": 2})
    thread.load(at=first)
    with thread.step() as step:
        step.state["n"] += 10
    assert (thread.load(), thread.history()[0].parent) == ({"n": 11}, first)


async def test_a_status_a_lock_and_async_calls(db, main):
    thread = main.thread("t")
    shown = "select status, interrupts from agent.threads"
    for status in ("running", "failed", "done", None):
        await thread.asave({"n": 1}, status=status)
        assert main.execute(shown).rows == [(status or "done", "[]")]
    async with thread.lock(), thread.step() as step:
        with pytest.raises(anabranch.Busy), main.thread("t").lock():
            pass
        await step.aexecute("create table loans (id)")
        step.interrupts["approve"] = {"loan": 17}
    assert main.execute(shown).rows == [("interrupted", '[{"id":"approve","value":{"loan":17}}]')]
    db.set_retention(threads=0)
    db.gc()
    assert (await thread.ahistory())[0].id == step.checkpoint_id
    assert await (await thread.afork()).aload() == {"n": 1}
    with pytest.raises(anabranch.InvalidInput):
        thread.save({}, status="done", interrupts={"a": 1})
