"""The work that every adapter is given, and what its driver must be able to do."""

from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path

SCHEMA = """
    create table seats (id integer primary key, holder text);
    create table payments (id integer primary key, cents integer);
    insert into seats (id) values (1), (2), (3);
"""
DRIVERS = sorted(
    it.stem.removesuffix("_driver") for it in Path(__file__).parent.glob("*_driver.py")
)


def driver_class(name):
    return import_module(f"{__package__}.{name}_driver").Driver


def tools(ws):
    """`pay` needs approval. A driver hands the exception of `fail` to the model as its result."""

    def book(seat: int, name: str) -> str:
        """Books a seat if it is free."""
        if ws.execute("select holder from seats where id = ?", [seat]).rows != [(None,)]:
            return "taken"
        ws.execute("update seats set holder = ? where id = ?", [name, seat])
        return "booked"

    async def pay(cents: int) -> str:
        """Records a payment."""
        await ws.aexecute("insert into payments (cents) values (?)", [cents])
        return "paid"

    def fail() -> str:
        """Writes, and then raises."""
        ws.execute("update seats set holder = 'nobody'")
        raise ValueError("out of order")

    return book, pay, fail


def connecting_tools(ws):
    """The same, through connections whose transactions they leave open."""

    def book(seat: int, name: str) -> str:
        """Books a seat if it is free."""
        update = "update seats set holder = ? where id = ? and holder is null"
        return "booked" if ws.connect().execute(update, [name, seat]).rowcount else "taken"

    def fail() -> str:
        """Writes, and then raises."""
        ws.connect().execute("update seats set holder = 'nobody'")
        raise ValueError("out of order")

    return book, tools(ws)[1], fail


def postgres_tools(ws):
    """`book` and `fail` in PostgreSQL's dialect."""

    def book(seat: int, name: str) -> str:
        """Books a seat if it is free."""
        update = "update seats set holder = %s::text where id = any(%s) and holder is null"
        return "booked" if ws.execute(update, [name, [seat]]).rowcount else "taken"

    def fail() -> str:
        """Writes, and then raises."""
        ws.connect().execute("update seats set holder = %s", ["nobody"])
        raise ValueError("out of order")

    return book, tools(ws)[1], fail


def holders(data):
    return [holder for (holder,) in data.execute("select holder from seats order by id")]


def payments(data):
    return [cents for (cents,) in data.execute("select cents from payments")]


def results(branch, thread):
    """Those of the tool calls, as the stored conversation has them."""
    select = "select content from agent.messages where thread_id = ? and role = 'tool'"
    return [content for (content,) in branch.execute(select, [thread])]


class BaseDriver(ABC):
    """One conversation, run by the framework's own runner on its own scripted model.

    Each call builds its agent and its store anew, as another process would.
    """

    workspace_class = None
    """If it needs another than `anabranch.Workspace`."""

    def __init__(self, ws, name):
        self.ws, self.name = ws, name

    @property
    def thread(self):
        """The id under which `agent.threads` lists it."""
        return self.name

    async def results(self):
        return results(self.ws.branch, self.thread)

    async def data(self):
        """The tables that go with those results."""
        return self.ws.at(self.thread)

    @abstractmethod
    async def say(self, text, *script):
        """Runs a turn, until it ends or pauses for approval. Each entry of `script` is one message
        of the model: a list of (tool, arguments). After those the model answers "done"."""

    @abstractmethod
    async def load_paused(self):
        """Gives an async function that approves the waiting calls and runs the turn to its end. It
        uses only what was loaded now, so calling it again replays the approval."""

    @abstractmethod
    async def rewind(self):
        """Takes back the last turn, in the framework's own way."""

    @abstractmethod
    async def fork(self, name):
        """Gives the driver of a copy of the conversation, made in the framework's way if any."""
