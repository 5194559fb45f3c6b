"""One seed's history. Its agents take turns in a child process, which is killed now and then."""

import multiprocessing
import os
import signal
import traceback
from collections import Counter
from random import Random

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace

from .forks import Fork, Forks
from .model import Data
from .programs import COUNTERS, SCHEMA, some_programs
from .threads import Threads
from .traces import rows_in

TURNS = 120


class Process:
    """All that a kill takes away."""

    def __init__(self, world, pipe):
        self.db, self.pipe = anabranch.open(world.path), pipe
        self.handles, self.attempts = {}, {}
        self.ws = Workspace(self.db.main, stale=world.stale)
        self.graph = world.threads.compile(self.ws, AnabranchSaver(self.db.main))

    def handle(self, name):
        if name not in self.handles:
            self.handles[name] = self.db.branch(name)
        return self.handles[name]


class World:
    def __init__(self, path, seed, stale):
        self.path, self.seed, self.stale, self.chance = path, seed, stale, Random(seed)
        self.programs = some_programs(self.chance)
        self.main = Fork("main", None, Data.initial(), Data.initial())
        self.forks, self.threads = Forks(self), Threads(self)
        self.turn, self.counts, self.log = 0, Counter(), []
        self.process, self.is_doomed, self.failure = None, False, None

    def new_name(self):
        return f"agent-{self.turn}"

    def note(self, line):
        self.log.append(line)

    def judge(self, kind, merge, refusal, replays=True):
        """Holds a merge or its refusal to the model, and gives the target's data afterwards."""
        if refusal:
            self.note(f"refused: {[it.brief for it in refusal.conflicts]}")
            merge.refuse(refusal.conflicts, replays and self.stale == "fail")
            is_stale = any(it.kind == "stale" for it in refusal.conflicts)
            self.counts[f"stale {kind}" if is_stale else "other conflict"] += 1
            return merge.sides[2]
        data, (base, source, target) = merge.accept(), merge.sides
        if base.rows not in (source.rows, target.rows):
            self.counts[f"merged {kind}"] += 1
            self.counts["replayed cell"] += sum(it in COUNTERS for it in merge.contested())
        return data

    def take_turn(self):
        forks, threads = self.forks, self.threads
        weights = {
            forks.start: 14 if len(forks.live) < 5 else 0,
            forks.work: 22,
            forks.merge: 12,
            forks.merge_all: 3,
            forks.refresh: 6,
            threads.start: 6 if len(threads.live) < 3 else 0,
            threads.advance: 24,
            self.write_to_main: 3,
            self.collect: 2,
            self.die: 1,
            self.die_in_a_node: 1,
        }
        self.turn += 1
        self.chance.choices([*weights], [*weights.values()])[0]()

    def write_to_main(self):
        self.forks.work(self.main)

    def collect(self):
        self.note("collection")
        self.counts["collection"] += 1
        self.process.db.gc()

    def die_in_a_node(self):
        self.is_doomed = True
        self.threads.advance()
        self.is_doomed = False

    def die(self):
        self.note("kill")
        self.counts["kill in a node" if self.is_doomed else "kill"] += 1
        # The reference keeps any handle from being closed.
        process, self.process, self.is_doomed = self.process, None, False
        process.pipe.send(self)
        os.kill(os.getpid(), signal.SIGKILL)

    def live(self, pipe):
        try:
            self.process = Process(self, pipe)
            if self.turn == 0:
                self.process.db.main.executescript(SCHEMA)
            self.forks.lose_callers()
            while self.turn < TURNS:
                self.take_turn()
            self.main.data.require(rows_in(self.process.db.main))
            self.process.db.check()
        except BaseException as error:
            kind = type(error) if isinstance(error, AssertionError) else RuntimeError
            self.failure = kind(f"seed {self.seed}, turn {self.turn}: {traceback.format_exc()}")
        self.process = None
        pipe.send(self)


def run(path, seed, stale="fail"):
    """Gives how often each thing has happened, or raises the first departure from the model."""
    world, context = World(path, seed, stale), multiprocessing.get_context("fork")
    exit_code = -signal.SIGKILL
    while exit_code == -signal.SIGKILL:
        ours, theirs = context.Pipe()
        child = context.Process(target=world.live, args=[theirs])
        child.start()
        theirs.close()
        with ours:
            world = ours.recv()
        child.join()
        exit_code = child.exitcode
    if world.failure:
        print(*world.log, sep="\n")
        raise world.failure
    return world.counts
