"""Agents that work on named forks, on forks of those, and in `attempt()`."""

from contextlib import closing
from copy import copy
from dataclasses import dataclass, field

import anabranch

from .model import Data, Merge
from .traces import record, rows_in


@dataclass(eq=False)
class Fork:
    name: str
    parent: "Fork | None"
    data: Data
    base: Data
    is_attempt: bool = False
    is_orphan: bool = False
    trace: list = field(default_factory=list)
    """What the parent lacks."""
    unstored: set = field(default_factory=set)
    """The places in the trace of the statements since its caller's last commit."""
    has_commits: bool = False
    is_writer: bool = False
    """Whether the present caller has tried to write, and so has its reads watched."""
    notes: dict = field(default_factory=dict)

    def watched(self):
        unwatched = set() if self.is_writer else self.unstored
        return [it for place, it in enumerate(self.trace) if place not in unwatched]

    def keep_only_unwatched(self):
        self.trace = [] if self.is_writer else [self.trace[it] for it in sorted(self.unstored)]
        self.unstored = set(range(len(self.trace)))

    def merged_into(self, target, refusal, is_refresh=False):
        """A fork that has only read may take its place in the order where it read."""
        has_tried = not is_refresh and any(it.is_write for it in self.watched())
        work = self.watched() if self.has_commits or has_tried or refusal else []
        return Merge([[work]], self.base, self.data, target)


class Forks:
    def __init__(self, world):
        self.world, self.live = world, []

    def handle(self, fork):
        return self.world.process.handle(fork.name)

    def pick(self, is_fit=lambda fork: True):
        fit = [fork for fork in self.live if is_fit(fork)]
        return self.world.chance.choice(fit) if fit else None

    def start(self):
        world = self.world
        parent = world.chance.random() < 0.5 and self.pick(lambda it: not it.is_attempt)
        parent, is_attempt = parent or world.main, world.chance.random() < 0.25
        if is_attempt:
            attempt = self.handle(parent).attempt(stale=world.stale)
            branch = attempt.__enter__()
            world.process.attempts[branch.name] = attempt
        else:
            branch = self.handle(parent).fork(world.new_name())
        world.process.handles[branch.name] = branch
        self.live.append(Fork(branch.name, parent, parent.data, parent.data, is_attempt))
        world.note(f"{branch.name} is forked from {parent.name}")
        twin = copy(world.chance)
        self.work(self.live[-1])
        # Fewer agents write to a fork than to main, so it often does the very same as its own fork.
        if parent is not world.main:
            self.work(parent, world.chance.choice([twin, None]))

    def work(self, fork=None, chance=None):
        fork, chance = fork or self.pick() or self.world.main, chance or self.world.chance
        branch, first = self.handle(fork), len(fork.trace)

        def sql(text, *parameters):
            head, statement = branch.head, record(connection, text, parameters)
            self.world.note(f"{fork.name}: {statement} -> {statement.outcome}")
            fork.unstored.add(len(fork.trace))
            fork.trace.append(statement)
            fork.is_writer |= statement.is_write
            if branch.head != head:
                fork.unstored, fork.has_commits = set(), True
            return statement.outcome

        with closing(branch.connect()) as connection:
            connection.isolation_level = None
            chance.choice(self.world.programs)(sql, chance, fork.notes)
        fork.data = Merge([[fork.trace[first:]]], fork.data, fork.data, fork.data).accept()

    def options(self):
        replays = self.world.stale == "fail" and self.world.chance.random() < 0.8
        return {"on_conflict": "replay" if replays else "fail", "stale": self.world.stale}

    def merge(self):
        if not (fork := self.pick()):
            return
        options, refusals = self.options(), {}
        self.world.note(f"{fork.name} is merged into {fork.parent.name} with {options}")
        try:
            if fork.is_attempt:
                options["on_conflict"] = "replay"
                self.world.process.attempts.pop(fork.name).__exit__(None, None, None)
            else:
                self.handle(fork).merge(self.handle(fork.parent), **options)
        except anabranch.MergeConflict as error:
            refusals[fork.name] = error
        self.settle([fork], refusals, options)

    def merge_all(self):
        if not (one := self.pick(lambda it: not it.is_attempt)):
            return
        forks = [it for it in self.live if it.parent is one.parent and not it.is_attempt]
        self.world.chance.shuffle(forks)
        options, sources = self.options(), [self.handle(fork) for fork in forks]
        self.world.note(f"{sources} are merged into {one.parent.name} with {options}")
        result = self.handle(one.parent).merge_all(sources, on_error="skip", **options)
        self.settle(forks, result.skipped, options)

    def settle(self, forks, refusals, options):
        parent, replays = forks[0].parent, options["on_conflict"] == "replay"
        has_commit = any(it.has_commits for it in forks if it.name not in refusals)
        for fork in forks:
            refusal = refusals.get(fork.name)
            merge = fork.merged_into(parent.data, refusal)
            kind = "attempt" if fork.is_attempt else "fork of a fork" if parent.parent else "fork"
            parent.data = self.world.judge(kind, merge, refusal, replays)
            if not refusal:
                first = len(parent.trace)
                parent.trace += merge.work[0][0]
                if not has_commit:
                    parent.unstored |= set(range(first, len(parent.trace)))
                parent.has_commits |= fork.has_commits
                parent.is_writer |= bool(merge.work[0][0])
                fork.base, fork.has_commits = fork.data, False
                fork.keep_only_unwatched()
            if refusal or fork.is_attempt or self.world.chance.random() < 0.6:
                self.end(fork, has_merged=not refusal)
        parent.data.require(rows_in(self.handle(parent)))

    def refresh(self):
        if not (fork := self.pick(lambda it: not it.is_orphan)):
            return
        branch, options, refusal = self.handle(fork), self.options(), None
        head = branch.head
        self.world.note(f"{fork.name} is refreshed with {options}")
        try:
            branch.refresh(**options)
        except anabranch.MergeConflict as error:
            refusal = error
        merge = fork.merged_into(fork.parent.data, refusal, is_refresh=True)
        data = self.world.judge("refresh", merge, refusal, options["on_conflict"] == "replay")
        if not refusal:
            fork.base, fork.data = fork.parent.data, data
            if not fork.has_commits:
                fork.trace, fork.unstored = [], set()
            elif fork.is_writer and branch.head != head:
                fork.unstored = set()
            fork.has_commits &= branch.head == head or data.rows != fork.base.rows
        fork.data.require(rows_in(branch))

    def end(self, fork, has_merged):
        """Its own forks go on to its parent, if that has all that they started from."""
        self.live.remove(fork)
        for child in [it for it in self.live if it.parent is fork]:
            child.parent, child.is_orphan = fork.parent, True
            if child.is_attempt or not has_merged:
                self.end(child, has_merged=False)
        if attempt := self.world.process.attempts.pop(fork.name, None):
            attempt.gen.close()
        elif not fork.is_attempt:
            self.handle(fork).discard(purge=True)

    def lose_callers(self):
        """What no commit has stored dies with its process."""
        self.live = [fork for fork in self.live if not fork.is_attempt]
        for fork in self.live:
            fork.is_writer = False
            fork.trace, fork.unstored = fork.watched(), set()
