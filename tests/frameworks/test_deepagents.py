"""The file back end of deepagents, and its sub-agents."""

import random
from dataclasses import asdict, is_dataclass

import pytest
from deepagents.backends import CompositeBackend, StateBackend
from langchain.agents import create_agent
from langchain_core.tools import tool

import anabranch
from anabranch import InvalidInput, MergeConflict
from anabranch.deepagents import WorkspaceBackend
from anabranch.langgraph import Workspace

from .deepagents_driver import APPROVAL, Driver, scripted
from .parts import SCHEMA, holders, payments, results, tools
from .test_guarantees import PAY, book


@pytest.fixture
def framework():
    return "deepagents"


def write(path, content="text"):
    return ("write_file", {"file_path": path, "content": content})


def task(subagent="general-purpose"):
    return ("task", {"description": "help", "subagent_type": subagent})


def files(data, table="files"):
    return dict(data.execute(f"select path, content from {table}"))


def random_operation(rng):
    folders = ["/", "/a", "/a/", "/a/b", "/a0", "/é%", "/large_tool_results", "a", "", "/a//"]
    names = ["x.py", "x.PY", "y.txt", "b", ".z", "i.png", "_ ' \""]
    texts = ["", "one\ntwo one\n", '\\n\\\n"é\r\n%', "two\0one", "7"]

    def path():
        return f"{rng.choice(folders[:7]).rstrip('/')}/{rng.choice(names)}"

    def somewhere():
        return rng.choice([*folders, path()])

    word, text = rng.choice(["one", "two", "\\n", "%", "", "e\nt"]), rng.choice(texts)
    pattern = rng.choice(
        ["*", "*.py", "**/b/*", "/*.txt", "*.{py,txt}", "[xy].*", "b", "../*", "?"]
    )
    return rng.choice(
        [
            *[("write", path(), text)] * 3,
            ("upload_files", [(path(), b"\xff\0one"), (path(), text.encode())]),
            ("download_files", [path(), path()]),
            ("read", path(), rng.randrange(3), rng.randrange(3)),
            ("edit", path(), word, "new", rng.random() < 0.5),
            ("ls", somewhere()),
            ("glob", pattern, rng.choice([None, somewhere()])),
            ("grep", word, rng.choice([None, somewhere()]), rng.choice([None, pattern])),
            ("delete", rng.choice([path(), path(), somewhere()])),
        ]
    )


def comparable(value):
    """Without times, and without the order of files, which follows them."""
    if is_dataclass(value):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: comparable(it) for key, it in value.items() if not key.endswith("_at")}
    return sorted(map(comparable, value), key=repr) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(3))
async def test_random_operations_agree_with_the_state_backend(path, seed):
    async def outcomes(name, backend):
        rng, found = random.Random(seed), []

        @tool
        def operate() -> str:
            """Runs some operations."""
            for method, *arguments in (random_operation(rng) for _ in range(60)):
                found.append((method, arguments, comparable(getattr(backend, method)(*arguments))))
            return "ok"

        await Driver(ws, name).say("go", *[[("operate", {})]] * 5, more=[operate], backend=backend)
        return found

    with anabranch.open(path) as db:
        ws = Workspace(db)
        ours, theirs = (
            await outcomes("a", WorkspaceBackend(ws)),
            await outcomes("b", StateBackend()),
        )
        assert len(ours) == 300
        assert ours == theirs
        # The publication runs every watched statement again.
        db.main.execute("create table other (x)")
        ws.publish("a")
        assert files(db.main) == files(ws.at("a")) != {}


async def test_files_rewind_diff_and_merge_with_the_rows(agent, ws, main):
    await agent.say("one", [write("/plan.md", "one"), book(1)])
    edit = ("edit_file", {"file_path": "/plan.md", "old_string": "one", "new_string": "two"})
    await agent.say("two", [edit, book(2)])
    assert (files(ws.at("ann")), files(main)) == ({"/plan.md": "two"}, {})
    await agent.rewind()
    assert sorted(it.table for it in ws.diff("ann")) == ["files", "seats"]
    await Driver(ws, "bob").say("mine", [write("/bob.md")])
    ws.publish("bob")
    ws.publish("ann")
    assert files(main) == {"/plan.md": "one", "/bob.md": "text"}
    assert holders(main) == ["ann", None, None]


async def test_files_are_kept_whatever_the_workspaces_dialect(main):
    ws = Workspace(main, dialect="postgres")
    await Driver(ws, "ann").say("go", [write("/ann"), ("ls", {"path": "/"})])
    assert files(ws.at("ann")) == {"/ann": "text"}


async def test_two_threads_that_create_the_table_both_publish(ws, main):
    backend = WorkspaceBackend(ws, table="notes")
    main.execute("drop table notes")
    for name in ("ann", "bob"):
        script = [("ls", {"path": "/"}), write(f"/{name}")]
        await Driver(ws, name).say("go", script, backend=backend)
    ws.publish("ann")
    ws.publish("bob")
    assert files(main, "notes") == {"/ann": "text", "/bob": "text"}


async def test_two_threads_cannot_overwrite_each_other(agent, ws, main):
    await agent.say("go", [write("/plan.md", "ann")])
    await Driver(ws, "bob").say("go", [write("/plan.md", "bob")])
    ws.publish("ann")
    with pytest.raises(MergeConflict):
        ws.publish("bob")
    assert files(main) == {"/plan.md": "ann"}


@pytest.mark.parametrize(
    ("look", "harmless", "harmful"),
    [
        (("ls", {"path": "/a"}), {"/a/x.py": "longer", "/a/b/new": "", "/a0": ""}, "/a/new"),
        (("glob", {"pattern": "*.py"}), {"/a/x.py": "longer", "/a/new.md": ""}, "/new.py"),
        (("grep", {"pattern": "one"}), {"/a/x.py": "one \\n too\nelse", "/new": "two"}, "/a/b/y"),
        (("read_file", {"file_path": "/a/x.py"}), {"/a/b/y": "else"}, "/a/x.py"),
        (("read_file", {"file_path": "/absent"}), {"/new": ""}, "/absent"),
    ],
)
async def test_only_what_the_agent_saw_can_be_stale(ws, main, look, harmless, harmful):
    unwatched = WorkspaceBackend(ws, watch_searches=False)
    put = "replace into files values (?, ?, random(), random())"
    main.executemany(put, [("/a/x.py", "one \\n too\ntwo"), ("/a/b/y", "")])
    for seat, (name, backend) in enumerate([("ann", None), ("bob", None), ("eve", unwatched)], 1):
        await Driver(ws, name).say("go", [look, book(seat)], backend=backend)
    main.executemany(put, harmless.items())
    ws.publish("ann")
    main.execute(put, [harmful, "one"])
    with pytest.raises(MergeConflict):
        ws.publish("bob")
    if look[0] != "read_file":
        ws.publish("eve")


async def test_parts_of_a_conversation_stay_with_the_thread(agent, ws, main):
    @tool
    def dump() -> str:
        """Gives more than fits."""
        return "a secret\n" * 20_000

    agent.publish = "turn"
    script = [("dump", {})], [("grep", {"pattern": "secret"})]
    said = {"messages": [{"role": "user", "content": "long " * 60_000}]}
    state = await agent.agent(*script, more=[dump]).ainvoke(said, agent.config)
    folders = sorted(it.split("/")[1] for it in state["files"])
    assert folders == ["conversation_history", "large_tool_results"]
    assert any(it.startswith("/large_tool_results/") for it in results(main, "ann"))
    assert files(main) == {}


async def test_a_route_leaves_the_files_of_the_state_alone(agent, ws, main):
    backend = CompositeBackend(StateBackend(), {"/team/": WorkspaceBackend(ws)})
    script = (
        [write("/notes", "draft"), write("/mine")],
        [write("/team/notes", "final"), write("/team/large_tool_results/a")],
        [("delete", {"file_path": "/team/mine"})],
        [("delete", {"file_path": "/team/large_tool_results"})],
        [("ls", {"path": "/team"})],
    )
    state = await agent.say("go", *script, backend=backend)
    assert files(ws.at("ann")) == {"/notes": "final"}
    in_state = {path: it["content"] for path, it in state["files"].items()}
    assert in_state == {"/notes": "draft", "/mine": "text"}
    assert results(main, "ann")[-1] == "['/team/notes']"


async def test_text_that_is_not_unicode_is_an_error_for_the_model(agent, ws, main):
    edit = ("edit_file", {"file_path": "/a", "old_string": "text", "new_string": "\ud83d"})
    await agent.say("go", [write("/a")], [write("/b", "cut \ud83d")], [edit])
    assert ["surrogate" in it for it in results(main, "ann")] == [False, True, True]
    assert files(ws.at("ann")) == {"/a": "text"}


async def test_memory_is_read_from_the_rows(agent, ws, main):
    WorkspaceBackend(ws)
    main.execute("insert into files (path, content) values ('/AGENTS.md', 'Be brief.')")
    await agent.say("go", memory=["/AGENTS.md"])
    state = await agent.agent(memory=["/AGENTS.md"]).aget_state(agent.config)
    assert state.values["memory_contents"] == {"/AGENTS.md": "Be brief."}


def subagents(ws, kind):
    spec = {"name": kind, "description": "Helps."}
    if kind == "compiled":
        return [{**spec, "runnable": create_agent(scripted([book(2)]), [tools(ws)[0]])}]
    return {
        "declared": [{**spec, "system_prompt": "Help."}],
        "fork": [{**spec, "mode": "fork"}],
    }.get(kind)


@pytest.mark.filterwarnings("ignore:.*forked subagents")
@pytest.mark.parametrize("kind", ["general-purpose", "declared", "fork"])
@pytest.mark.parametrize("publish", ["tool", "turn", "manual"])
async def test_a_subagent_writes_once_across_a_pause(agent, ws, main, kind, publish):
    agent.publish, options = publish, {"subagents": subagents(ws, kind)}
    inside = [book(1, "bob"), write("/a"), ("fail", {}), book(2)], [PAY]
    await agent.say("go", [book(1)], [task(kind)], *inside, **options)
    assert (files(main), payments(main)) == ({}, [])
    paused = await agent.agent([], [book(3), PAY], **options).ainvoke(APPROVAL, agent.config)
    assert paused["__interrupt__"]
    assert payments(main) == ([500] if publish == "tool" else [])
    await agent.agent(**options).ainvoke(APPROVAL, agent.config)
    if publish == "manual":
        ws.publish("ann")
    assert (files(main), holders(main), payments(main)) == ({"/a": "text"}, ["ann"] * 3, [500] * 2)


@pytest.mark.parametrize("publish", ["tool", "turn", "manual"])
@pytest.mark.parametrize("limit", [1, 2])
async def test_a_paused_subagent_is_checked_against_later_calls(agent, ws, main, publish, limit):
    def lend(seat: int) -> str:
        """Within the limit."""
        [(is_full,)] = ws.execute("select count(holder) >= ? from seats", [limit])
        ws.execute("update seats set holder = 'ann' where id = ? and not ?", [seat, is_full])
        return "full" if is_full else "lent"

    agent.publish, first, second = publish, [("lend", {"seat": 1})], [("lend", {"seat": 2})]
    await agent.say("go", [task(), task()], first, [PAY], second, more=[lend])
    await agent.agent(more=[lend]).ainvoke(APPROVAL, agent.config)
    if publish == "manual":
        ws.publish("ann")
    is_told = any("another call changed the same data" in it for it in results(main, "ann"))
    assert (holders(main), payments(main), is_told) == (
        ([None, "ann", None], [], True) if limit == 1 else (["ann", "ann", None], [500], False)
    )


async def test_a_subagent_that_failed_goes_on_without_writing_again(agent, ws, main):
    failures = [OSError("down")]

    @tool
    def charge(cents: int) -> str:
        """Fails once for the second payment."""
        ws.execute("insert into payments (cents) values (?)", [cents])
        if cents == 2 and failures:
            raise failures.pop()
        return "charged"

    agent.publish, inside = "turn", [[("charge", {"cents": cents})] for cents in (1, 2)]
    with pytest.raises(OSError, match="down"):
        await agent.say("go", [task()], *inside, more=[charge])
    assert payments(main) == []
    await agent.agent(more=[charge]).ainvoke(None, agent.config)
    assert sorted(payments(main)) == [1, 2]


def test_subagents_of_one_message_see_each_other_without_async(path):
    with anabranch.open(path) as db:
        db.main.executescript(SCHEMA)
        agent = Driver(ws := Workspace(db), "ann")
        agent.publish = "turn"
        inside = [book(1), write("/a")], [], [book(1, "bob"), book(2, "bob"), book(3, "bob")], []
        script = [task(), task("compiled"), task()], *inside
        graph = agent.agent(*script, subagents=subagents(ws, "compiled"))
        graph.invoke({"messages": ["go"]}, agent.config)
        assert (files(db.main), holders(db.main)) == ({"/a": "text"}, ["ann", "ann", "bob"])


async def test_what_a_subagent_did_rewinds_and_what_it_read_is_checked(agent, ws, main):
    await agent.say("one", [write("/a")])
    await agent.say("two", [task()], [write("/b"), book(1)])
    assert list(files(ws.at("ann"))) == ["/a", "/b"]
    await agent.rewind()
    assert (list(files(ws.at("ann"))), holders(ws.at("ann"))) == (["/a"], [None] * 3)
    await agent.say("three", [task()], [("read_file", {"file_path": "/c"})])
    main.execute("insert into files (path, content) values ('/c', '')")
    with pytest.raises(MergeConflict):
        ws.publish("ann")


async def test_misuse_is_refused(agent, ws, main):
    with pytest.raises(InvalidInput, match="name another with table="):
        WorkspaceBackend(ws, table="seats")
    with pytest.raises(InvalidInput, match=r"anabranch\.langgraph\.Workspace"):
        WorkspaceBackend(anabranch.Workspace(main))
    with pytest.raises(anabranch.WorkspaceError, match=r"ws\.middleware"):
        await agent.say("go", [write("/a")], middleware=[])
