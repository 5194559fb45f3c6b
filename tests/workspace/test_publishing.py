import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command, RetryPolicy, interrupt

from anabranch import AlreadyPublished, InvalidInput, MergeConflict, NotFound, WorkspaceError
from anabranch.langgraph import AnabranchSaver, Workspace

from .parts import (
    T,
    adding,
    balance,
    before,
    chain,
    config,
    log,
    note,
    noting,
    parallel,
    publishing,
    setting,
)

pytestmark = pytest.mark.everywhere


def test_a_task_that_runs_again_publishes_nothing_more(ws, saver, main, run):
    failures = [ValueError()]

    def node(state):
        note(ws, "a")
        ws.publish()
        if failures:
            raise failures.pop()
        interrupt("go on?")
        note(ws, "b")
        ws.publish()

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
    graph = ws.compile(chain(node, retry_policy=retry), saver)
    run(graph, {}, T)
    run(graph, Command(resume=True), T)
    assert log(main) == log(ws.at(T)) == ["a", "b"]
    assert [(it.thread_id, it.node) for it in main.log(2)] == [("t", "n0")] * 2
    assert main.execute("select unpublished from agent.threads").rows == [(0,)]


def test_parallel_tasks_and_later_turns_publish(ws, saver, main, run):
    def node(what):
        def work(state):
            note(ws, what)
            ws.publish()

        return work

    graph = ws.compile(parallel(*map(node, "abcdefghij"), then=node("z")), saver)
    for _ in range(2):
        run(graph, {}, T)
    assert log(main) == sorted("abcdefghijz" * 2)


def test_many_runs_at_once_do_not_starve_their_savers(ws, saver, main):
    main.set_merge_rule("accounts", "balance", "sum")
    graph = ws.compile(chain(adding(ws, 1), publishing(ws)), saver)

    async def crowd():
        await asyncio.gather(*(graph.ainvoke({}, config(f"a{n}")) for n in range(40)))

    asyncio.run(crowd())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: graph.invoke({}, config(f"s{n}")), range(40)))
    assert balance(main) == 180


def test_under_exit_it_is_published_after_the_run(ws, saver, main, run):
    graph = ws.compile(chain(noting(ws, "a"), publishing(ws)), saver)
    with pytest.raises(WorkspaceError, match="after the run"):
        run(graph, {}, T, durability="exit")
    assert ws.publish(graph.get_state(T), dry_run=True).counts["log"].inserted == 1
    assert log(main) == []
    assert ws.publish(graph.get_state(T)).commit == main.head
    assert ws.publish(graph.get_state(T)).commit is None
    assert log(main) == ["a"]


def test_heads_that_two_processes_join_are_one_history(ws, saver, main):
    builder = parallel(noting(ws, "a"), noting(ws, "b"), then=noting(ws, "c"))
    graph = ws.compile(builder, saver, interrupt_before=["then"])
    graph.invoke({}, T)
    Workspace(main).publish(T)
    graph.invoke(None, T)
    ws.publish(T)
    assert log(main) == ["a", "b", "c"]


def test_a_rewound_thread_does_not_publish_twice(ws, saver, main, run):
    def decides(state):
        note(ws, interrupt("which?"))
        ws.publish()

    graph = ws.compile(chain(noting(ws, "a"), decides), saver)
    run(graph, {}, T)
    paused = graph.get_state(T).config
    run(graph, Command(resume="yes"), T)
    with pytest.raises(AlreadyPublished, match="replace=True"):
        run(graph, Command(resume="no"), paused)
    run(graph, None, before(graph, "n0").config)
    with pytest.raises(AlreadyPublished):
        run(graph, Command(resume="no"), T)
    assert log(main) == ["a", "yes"]


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_replacing_keeps_what_is_shared_and_what_others_wrote(ws, saver, main, in_a_batch):
    main.set_merge_rule("accounts", "balance", "sum")

    def policy(state):
        note(ws, state["done"][-1])
        adding(ws, 10)(state)

    graph = ws.compile(chain(noting(ws, "shared"), policy), saver, interrupt_before=["n1"])
    graph.invoke({}, T)
    start, rivals = graph.get_state(T).config, {}
    for name in ("x", "y", "z"):
        branch = graph.update_state(start, {"done": [name]})
        graph.invoke(None, branch)
        rivals[name] = graph.get_state(saver.tip(branch))
    graph.invoke({}, config("other"))
    ws.publish_all([rivals["x"], config("other")]) if in_a_batch else ws.publish(rivals["x"])
    ws.publish(config("other"))
    for count, name in enumerate("yxzyy", 1):
        main.execute("update accounts set balance = balance + 1")
        if count < 5:
            with pytest.raises(AlreadyPublished):
                ws.promote(rivals[name])
        commits = len(main.log())
        ws.promote(rivals[name], replace=True)
        assert len(main.log()) == commits + (count < 5)
        assert (log(main), balance(main)) == (["shared", "shared", name], 110 + count)
        assert graph.get_state(T).values["done"] == ["shared", name]


def test_a_conflict_with_the_branch_can_be_resolved(ws, saver, main, run):
    def rival(state):
        main.execute("update accounts set balance = 7")

    graph = ws.compile(chain(setting(ws, 101), noting(ws, "a"), rival, publishing(ws)), saver)
    with pytest.raises(MergeConflict):
        run(graph, {}, T)
    ws.resolve(T, on_conflict="source")
    assert balance(main) == 7
    run(graph, None, T)
    assert (balance(main), log(main)) == (101, ["a"])


@pytest.mark.parametrize("how", ["resolve", "reset"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_step_that_is_run_afresh_does_not_publish_again(
    ws, saver, main, run, caplog, how, nested
):
    def node(state):
        for what in "ab":
            note(ws, what)
            ws.publish()
        ws.execute("update accounts set balance = 1")
        if balance(main) == 100:
            main.execute("update accounts set balance = 7")
        ws.publish()

    graph = ws.compile(chain(chain(node).compile() if nested else node), saver)
    with pytest.raises(MergeConflict):
        run(graph, {}, T)
    run(graph, None, ws.reset(T) if how == "reset" else ws.resolve(T, on_conflict="source"))
    assert (log(main), log(ws.at(T)), balance(main)) == (["a", "b"], ["a", "b"], 1)
    assert not caplog.text


def test_a_check_stops_it(ws, saver, main):
    checked = publishing(ws, check=lambda data: balance(data) >= 0)
    with pytest.raises(InvalidInput, match="check returned False"):
        ws.compile(chain(adding(ws, -101), checked), saver).invoke({}, T)
    assert balance(main) == 100


def test_refresh_takes_in_the_branch_and_publishes_nothing(ws, saver, main):
    def node(state):
        note(ws, "mine")
        main.execute("insert into log (what) values ('theirs')")
        assert ws.execute("select what from log", watch=False).rows == [("mine",)]
        ws.refresh()

    ws.compile(chain(node), saver).invoke({}, T)
    assert (log(ws.at(T)), log(main)) == (["mine", "theirs"], ["theirs"])
    assert [change.after["what"] for change in ws.diff(T)] == ["mine"]


def test_publish_all_is_one_commit_and_names_what_it_skips(ws, saver, main):
    def node(state):
        note(ws, "a")
        if state["done"]:
            setting(ws, state["done"][0])(state)

    graph = ws.compile(chain(node), saver)
    threads = [config(name) for name in ("first", "second", "third")]
    for thread, done in zip(threads, ([1], [2], []), strict=True):
        graph.invoke({"done": done}, thread)
    head = main.head
    with pytest.raises(MergeConflict) as raised:
        ws.publish_all(map(graph.get_state, threads))
    assert (main.head, raised.value.conflicts[0].fork) == (head, "second")
    assert list(ws.publish_all(threads, on_error="skip").skipped) == ["second"]
    assert (log(main), main.log(1)[0].parents[0]) == (["a", "a"], head)
    with pytest.raises(InvalidInput, match="twice"):
        ws.publish_all([threads[0]] * 2)
    with pytest.raises(NotFound, match="no checkpoints"):
        ws.publish(config("unknown"))


def test_a_large_batch_is_published_once(ws, saver, main):
    graph = ws.compile(chain(noting(ws, "a")), saver)
    threads = [config(str(number)) for number in range(70)]
    for thread in threads:
        graph.invoke({}, thread, durability="exit")
    ws.publish_all(threads[:66])
    unpublished = "select thread_id from agent.threads where unpublished"
    assert main.execute(unpublished).rows == [("66",), ("67",), ("68",), ("69",)]
    ws.publish_all(threads)
    assert (log(main), main.execute(unpublished).rows) == (["a"] * 70, [])


def test_a_config_names_the_branch(ws, saver, main, run):
    staging = main.fork("staging")
    staging.execute("insert into log (what) values ('staged')")
    graph = ws.compile(chain(noting(ws, "a"), publishing(ws)), saver, interrupt_before=["n1"])
    run(graph, {}, config(anabranch_branch="staging"))
    with pytest.raises(WorkspaceError, match='works on "staging"'):
        run(graph, None, config(anabranch_branch="main"))
    run(graph, None, T)
    assert (log(staging), log(main)) == (["a", "staged"], [])
    assert main.execute("select unpublished from agent.threads").rows == [(0,)]
    run(graph, {}, config(anabranch_branch="main"))
    assert log(ws.at(T)) == ["a"]
    with pytest.raises(NotFound, match="nowhere"):
        run(graph, {}, config("new", anabranch_branch="nowhere"))
    staging.merge()
    assert log(main) == ["a", "staged"]


def test_forks_of_a_checkpoint(ws, saver, main, db):
    graph = ws.compile(chain(noting(ws, "a"), noting(ws, "b")), saver)
    graph.invoke({}, T)
    middle = before(graph, "n1")
    inspect = ws.fork(middle, "inspect")
    assert [change.after["what"] for change in inspect.diff()] == ["a"]

    at = middle.config["configurable"]["checkpoint_id"]
    branch = main.thread("t").fork("what-if", at=at).branch
    other = Workspace(branch)
    builder = chain(noting(other, "a"), noting(other, "c"))
    other.compile(builder, AnabranchSaver(branch)).invoke(None, T)
    other.publish(T)
    assert (log(branch), log(main)) == (["a", "c"], [])

    saver.delete_thread("t")
    db.set_retention(history=0)
    db.gc()
    assert log(inspect) == ["a"]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_thread_can_be_published_after_its_base_has_left_the_history(ws, saver, db, durability):
    def moves_on(state):
        db.main.execute("insert into log (what) values ('main')")
        db.gc()

    db.set_retention(history=0)
    builder = chain(noting(ws, "a"), lambda state: moves_on(state), noting(ws, "b"))
    for name, node in {"x": noting(ws, "x"), "y": noting(ws, "y"), "z": moves_on}.items():
        builder.add_node(name, node).add_edge("n2", name)
    ws.compile(builder, saver).invoke({}, T, durability=durability)
    saver.prune(["t"])
    moves_on(None)
    ws.publish(T)
    assert log(db.main) == ["a", "b", "main", "main", "main", "x", "y"]
