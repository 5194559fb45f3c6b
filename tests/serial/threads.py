"""Agents that are LangGraph threads with a workspace. Each pauses after every step."""

import operator
from contextlib import closing
from dataclasses import dataclass, field
from random import Random
from typing import Annotated, NamedTuple, TypedDict

from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import anabranch
from anabranch.langgraph import WorkspaceRef

from .model import Data, Merge, NeedlessRefusal, without_reads
from .traces import MARK, REWIND, record, rows_in

STEPS = [["first"], ["left", "middle", "right"], ["refresh"], ["last"], ["publish"]]
STEPS += [["more"], ["finish"]]
PUBLISHING = {"publish", "finish"}


class State(TypedDict, total=False):
    db: WorkspaceRef
    notes: Annotated[dict, operator.or_]
    tasks: Annotated[dict, operator.or_]
    """By node, the number of the trace of the attempt that has counted."""


class Step(NamedTuple):
    place: int
    tasks: list
    has_written: bool


@dataclass(eq=False)
class Thread:
    name: str
    base: Data
    data: Data
    reads: list = field(default_factory=list)
    """Those from before its last publication, as they came out then."""
    unpublished: list = field(default_factory=list)
    """The steps since then."""
    place: int = 0
    is_interrupted: bool = False
    redos: int = 0

    @property
    def config(self):
        return {"configurable": {"thread_id": self.name}, "max_concurrency": 1}

    def merged_into(self, target, steps=None, source=None):
        work = [[self.reads], *(step.tasks for step in self.unpublished[:steps])]
        return Merge(work, self.base, source or self.data, target)


class Threads:
    def __init__(self, world):
        self.world, self.live, self.traces = world, [], []
        self.refreshes = self.has_published = False

    def compile(self, ws, saver):
        def publish(state):
            self.has_published = ws.publish().commit is not None

        def refresh(state):
            if self.refreshes:
                ws.refresh()

        merging = {"refresh": refresh} | dict.fromkeys(PUBLISHING, publish)
        builder, before = StateGraph(State), START
        for step in STEPS:
            for name in step:
                builder.add_node(name, merging.get(name) or self.node(ws, name))
                builder.add_edge(before, name)
            before = step if len(step) > 1 else step[0]
        return ws.compile(builder, checkpointer=saver, interrupt_after="*")

    def node(self, ws, name):
        """A node's first try may fail, and then its fallback does the work."""

        def run(state, config, trace, salt):
            thread = config["configurable"]["thread_id"]
            chance = Random(f"{self.world.seed} {thread} {name} {salt}")

            def sql(text, *parameters):
                trace.append(record(connection, text, parameters))
                self.world.note(f"{thread} {name}: {trace[-1]} -> {trace[-1].outcome}")
                return trace[-1].outcome

            notes = dict(state.get("notes", {}))
            with closing(ws.connect()) as connection:
                connection.isolation_level = None
                chance.choice(self.world.programs)(sql, chance, notes)
            return notes

        def try_first(state, config):
            self.traces.append(trace := [])
            if self.world.chance.random() < 0.15:
                trace.append(MARK)
                run(state, config, trace, "in vain")
                trace.append(REWIND)
            raise TimeoutError

        def work(state, config):
            notes = run(state, config, self.traces[-1], "")
            if name in ("middle", "last") and self.world.chance.random() < 0.2:
                interrupt("go on?")
            if name != "first" and self.world.is_doomed:
                self.world.die()
            return {"notes": notes, "tasks": {name: len(self.traces) - 1}}

        return RunnableLambda(try_first).with_fallbacks(
            [RunnableLambda(work)], exceptions_to_handle=(TimeoutError,)
        )

    def start(self):
        data = self.world.main.data
        self.live.append(Thread(self.world.new_name(), data, data))
        self.advance(self.live[-1])

    def advance(self, thread=None):
        if not (thread or self.live):
            return
        thread = thread or self.world.chance.choice(self.live)
        self.world.note(f"{thread.name} runs {STEPS[thread.place]}")
        if STEPS[thread.place][0] in PUBLISHING:
            return self.publish(thread)
        if STEPS[thread.place] == ["refresh"]:
            return self.refresh(thread)
        graph, step = self.world.process.graph, STEPS[thread.place]
        start = Command(resume=True) if thread.is_interrupted else None
        is_new = thread.place == thread.redos == 0
        values = graph.invoke({"tasks": {}} if is_new else start, thread.config)
        thread.is_interrupted = any(name not in values["tasks"] for name in step)
        if not thread.is_interrupted:
            self.join(thread, [self.traces[values["tasks"][name]] for name in step])

    def join(self, thread, tasks):
        """Only the tasks' writes are checked here."""
        start = thread.data
        alone = [Merge([[task]], start, start, start).accept() for task in tasks]
        try:
            rows, refusal = rows_in(self.world.process.ws.at(thread.config)), None
        except anabranch.MergeConflict as error:
            rows, refusal = None, error
        thread.data = alone[0]
        for name, task, data in [*zip(STEPS[thread.place], tasks, alone, strict=True)][1:]:
            merge = Merge([[without_reads(task)]], start, data, thread.data)
            if refusal and refusal.conflicts[0].fork == name:
                refusal.conflicts = [it for it in refusal.conflicts if it.fork == name]
                self.world.judge("join", merge, refusal)
                return self.live.remove(thread)
            thread.data = self.world.judge("join", merge, None)
        if refusal:
            raise NeedlessRefusal(refusal)
        thread.data.require(rows)
        has_written = any(data.rows != start.rows for data in alone)
        thread.unpublished.append(Step(thread.place, tasks, has_written))
        thread.place += 1

    def refresh(self, thread):
        process, now, refusal = self.world.process, self.world.main.data, None
        self.refreshes = self.world.chance.random() < 0.4
        try:
            process.graph.invoke(None, thread.config)
        except anabranch.MergeConflict as error:
            refusal = error
        if self.refreshes:
            if not any(step.has_written for step in thread.unpublished):
                thread.unpublished = []
            data = self.world.judge("refresh of a thread", thread.merged_into(now), refusal)
            if refusal:
                return self.redo(thread)
            thread.base, thread.data = now, data
        thread.data.require(rows_in(process.ws.at(thread.config)))
        thread.place += 1

    def publish(self, thread):
        """From a node, or else from outside, together with the other threads that are ready."""
        process, main = self.world.process, self.world.main
        if self.world.chance.random() < 0.25:
            ready = [it for it in self.live if STEPS[it.place][0] in PUBLISHING]
            refusals = process.ws.publish_all([it.config for it in ready], on_error="skip").skipped
            for it in ready:
                self.settle(it, refusals.get(it.name))
                self.live.remove(it)
            return main.data.require(rows_in(process.db.main))
        try:
            process.graph.invoke(None, thread.config)
        except anabranch.MergeConflict as error:
            self.settle(thread, error)
            return self.redo(thread)
        self.settle(thread, None)
        main.data.require(rows_in(process.db.main))
        thread.place += 1
        if thread.place == len(STEPS):
            self.live.remove(thread)
        elif self.has_published:
            steps = [[thread.reads], *(step.tasks for step in thread.unpublished)]
            reads = [it for step in steps for task in step for it in task if it.is_read]
            thread.reads, thread.unpublished = [main.data.renewed(it) for it in reads], []
        thread.base = thread.data = main.data

    def settle(self, thread, refusal):
        main = self.world.main
        # A thread that has only read has its place in the order where it read.
        ran = [it for step in thread.unpublished for task in step.tasks for it in task]
        if refusal or any(it.is_write for it in ran):
            main.data = self.world.judge("publication", thread.merged_into(main.data), refusal)

    def redo(self, thread):
        process, now = self.world.process, self.world.main.data
        thread.redos += 1
        if thread.redos > 2:
            return self.live.remove(thread)
        process.ws.redo(thread.config, stale="ignore")
        [*upcoming] = process.graph.get_state(thread.config).next
        self.world.note(f"{thread.name} goes back to {upcoming}")
        thread.place = STEPS.index(sorted(upcoming))
        kept = sum(step.place < thread.place for step in thread.unpublished)
        if kept < len(thread.unpublished):
            source = thread.merged_into(thread.base, kept + 1).data
            thread.merged_into(now, kept + 1, source).refuse([], self.world.stale == "fail")
        if not kept:
            thread.reads = [now.renewed(read) for read in thread.reads]
        thread.data = thread.merged_into(now, kept).accept()
        thread.base, thread.unpublished = now, thread.unpublished[:kept]
        thread.data.require(rows_in(process.ws.at(thread.config)))
        self.world.counts["redo that kept steps" if kept else "redo"] += 1
