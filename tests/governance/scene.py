"""What an operation of the matrix works on. An admin makes each part when it is first named."""

import itertools
import sqlite3
from contextlib import closing, suppress
from functools import cached_property

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from anabranch import UnknownOutcome
from anabranch.langgraph import AnabranchSaver, AnabranchStore, Workspace
from anabranch.langgraph._private import TranscriptRef

from .loans import State, sql_agent

_numbers = itertools.count()


def on(thread):
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}


def within(block, sql=None):
    with block as it:
        return sql and it.execute(sql)


def prepare(main):
    main.executescript("""
        create table t (id integer primary key, n integer);
        create table spare (id integer primary key);
        create virtual table words using fts5(body);
        insert into t values (1, 0);
    """)
    AnabranchStore(main).put(("n",), "k", {})


class Scene:
    def __init__(self, admin, db, folder, postgres_url):
        self.admin, self.db, self.folder, self.postgres_url = admin, db, folder, postgres_url
        self.new, self._base = f"new{next(_numbers)}", admin.main.fork()
        self.old = self._base.head
        self._base.execute("update t set n = 1")
        self.last = self._base.head
        self.first, _ = (
            self._base.thread("chat").save({"n": n}, status="interrupted") for n in range(2)
        )
        self.config = on("graph")
        self.on, self.within, self.checkpoint = on, within, empty_checkpoint

    def __getitem__(self, name):
        try:
            return getattr(self, name)
        except AttributeError:
            raise KeyError(name) from None

    @cached_property
    def branch(self):
        return self.db.branch(self._base.name)

    @cached_property
    def thread(self):
        return self.branch.thread("chat")

    @cached_property
    def fork(self):
        fork = self._base.fork()
        fork.execute("update t set n = 2")
        return self.db.branch(fork.name)

    @cached_property
    def stepped(self):
        with self._base.thread(self.new).step() as step:
            step.execute("update t set n = 2")
        return self.new

    @cached_property
    def behind(self):
        fork = self._base.fork()
        self._base.execute("update t set n = 2")
        return self.db.branch(fork.name)

    @cached_property
    def discarded(self):
        (fork := self._base.fork()).discard()
        return fork

    @cached_property
    def protected(self):
        self._base.protect()
        return self.branch

    @cached_property
    def tag(self):
        self._base.tag(self.new)
        return self.new

    @cached_property
    def role(self):
        self.admin.create_role(self.new)
        self.admin.grant(self.new, "fork", branch=self._base.name)
        return self.new

    @cached_property
    def hold(self):
        self.admin.hold(self.new, threads=self.new)
        return self.new

    @cached_property
    def token(self):
        return self.admin.create_token("admin")

    @cached_property
    def unknown_effect(self):
        def act(_):
            raise KeyboardInterrupt

        with suppress(KeyboardInterrupt, UnknownOutcome):
            self.admin.once(self.new, act)
        return self.new

    @cached_property
    def sqlite_file(self):
        with closing(sqlite3.connect(path := self.folder / f"{self.new}.sqlite")) as file:
            file.execute("create table imported (id)")
        return path

    @cached_property
    def csv_file(self):
        (path := self.folder / f"{self.new}.csv").write_text("id,name\n1,Ann\n")
        return path

    @cached_property
    def cursor(self):
        self._base.changes(cursor=self.new)
        return self.new

    @cached_property
    def delta_table(self):
        if not (lake := self.folder / "lake").exists():
            self.admin.drop_sync(self._base.sync_to_delta(lake, tables=["t"]).name)
        return lake / "t"

    @cached_property
    def job(self):
        options = {"table": "pulled", "key": "id", "name": self.new, "mode": "snapshot"}
        return self._base.sync_from_delta(self.delta_table, **options).name

    @cached_property
    def snapshot(self):
        graph = sql_agent(self._base)[1]
        graph.invoke({"messages": ["update t set n = 3"]}, self.config)
        return graph.get_state(self.config)

    @cached_property
    def stale_thread(self):
        assert self.snapshot
        self._base.execute("insert into t values (2, 0)")
        return self.config

    @cached_property
    def latest(self):
        return self.snapshot.config

    @cached_property
    def earlier_transcript(self):
        return TranscriptRef("earlier", 0)

    @cached_property
    def saver(self):
        assert self.snapshot
        return AnabranchSaver(self.branch)

    @cached_property
    def store(self):
        return AnabranchStore(self.branch)

    @cached_property
    def builder(self):
        def work(state: State):
            self.workspace.execute(state["messages"][-1].content)

        return StateGraph(State).add_node(work).add_edge(START, "work")

    @cached_property
    def workspace(self):
        self.__dict__["workspace"] = workspace = Workspace(self.branch)
        workspace.compile(self.builder, self.saver)
        return workspace

    @cached_property
    def other_saver(self):
        (saver := InMemorySaver()).put(on(self.new), empty_checkpoint(), {}, {})
        return saver

    @cached_property
    def other_store(self):
        (store := InMemoryStore()).put(("other",), "k", {})
        return store
