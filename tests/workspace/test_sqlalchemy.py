"""One engine, made at start-up, whose statements run on the data of whoever makes them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy
from sqlalchemy.ext import asyncio as sa_async
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import anabranch
from anabranch import InvalidInput, MergeConflict, WorkspaceError
from anabranch.langgraph import WorkspaceRef
from anabranch.sqlalchemy import create_async_engine, create_engine

from .parts import Scripted, T, before, calls, chain, config, log, parallel


class Base(DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "log"
    id: Mapped[int] = mapped_column(primary_key=True)
    what: Mapped[str]


ALL = sa.select(Entry.what).order_by(Entry.what)
ENGINES = {
    "ours": create_engine,
    "per thread": lambda ws: sa.create_engine("sqlite://", creator=ws.connect),
    "static": lambda ws: sa.create_engine(
        "sqlite://", creator=lambda: ws.connect(), poolclass=sa.StaticPool
    ),
}


@pytest.fixture(params=ENGINES)
def engine(request, ws):
    return ENGINES[request.param](ws)


def add(engine, what):
    with Session(engine) as session, session.begin():
        session.add(Entry(what=what))


def read(engine):
    with engine.connect() as connection:
        return connection.scalars(ALL).all()


def test_it_rewinds_retries_and_publishes(ws, saver, main, engine, run):
    failures = [ValueError()]

    def flaky(state):
        add(engine, "b")
        if failures:
            raise failures.pop()
        return {"done": read(engine)}

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
    graph = ws.compile(chain(lambda state: add(engine, "a"), flaky, retry_policy=retry), saver)
    assert run(graph, {}, T)["done"] == ["a", "b"]
    assert run(graph, None, before(graph, "n1").config)["done"] == ["a", "b"]
    assert run(graph, {}, config("other"))["done"] == ["a", "b"]
    assert log(main) == []
    ws.publish(T)
    assert log(main) == ["a", "b"]


def test_open_transactions_of_parallel_nodes_stay_apart(ws, saver, engine, run):
    together = threading.Barrier(3, timeout=60)

    def node(what, keeps):
        def work(state):
            with Session(engine) as session:
                session.add(Entry(what=what))
                session.flush()
                together.wait()
                assert session.scalars(ALL).all() == [what]
                session.commit() if keeps else session.rollback()
                together.wait()

        return work

    run(ws.compile(parallel(node("a", True), node("b", False), node("c", True)), saver), {}, T)
    assert log(ws.at(T)) == ["a", "c"]


def test_more_threads_than_the_pool_keeps(ws, saver, engine):
    together = threading.Barrier(17, timeout=60)

    def node(state, config):
        with engine.begin() as connection:
            together.wait()
            connection.execute(sa.insert(Entry).values(what=config["configurable"]["thread_id"]))
        return {"done": read(engine)}

    graph, names = ws.compile(chain(node), saver), [*map(str, range(17))]
    with ThreadPoolExecutor(17) as pool:
        results = pool.map(lambda name: graph.invoke({}, config(name))["done"], names)
    assert [*results] == [[name] for name in names]


def test_a_pooled_connection_never_falls_back_on_the_node_that_opened_it(ws, saver, engine):
    def node(state):
        add(engine, "private")
        with engine.connect() as connection, ThreadPoolExecutor(1) as pool:
            with pytest.raises(sa.exc.ProgrammingError, match="not inside a node"):
                pool.submit(connection.execute, ALL).result()
            # A connection of the node's own can be handed over.
            assert pool.submit(log, ws.connect()).result() == ["private"]

    ws.compile(chain(node), saver).invoke({}, T)
    with pytest.raises(sa.exc.ProgrammingError, match="not inside a node") as caught:
        read(engine)
    assert isinstance(caught.value.orig, WorkspaceError)


def test_two_sessions_of_one_node_have_a_transaction_each(ws, saver):
    engine = create_engine(ws)

    def node(state):
        with Session(engine) as session, session.begin():
            session.add(Entry(what="kept"))
            session.flush()
            assert read(engine) == []
            with session.begin_nested() as savepoint:
                session.add(Entry(what="undone"))
                session.flush()
                savepoint.rollback()

    ws.compile(chain(node), saver).invoke({}, T)
    assert log(ws.at(T)) == ["kept"]


@pytest.mark.parametrize("shape", ["agent", "node"])
def test_a_failed_tool_is_undone_alone(ws, saver, run, shape):
    engine, leaked = create_engine(ws), []

    @tool
    def record(what: str) -> str:
        """Write a note."""
        add(engine, what)
        leaked.append(engine.connect())
        leaked[-1].execute(sa.insert(Entry).values(what=f"{what} left open"))
        return what if what != "bad" else int(what)

    wanted = calls(*(("record", {"what": it}) for it in ("a", "bad", "c")))
    tools = ToolNode([record], handle_tool_errors=True)
    if shape == "agent":
        middleware = [ws.middleware(publish="manual"), ToolRetryMiddleware(max_retries=0)]
        model = Scripted(script=[wanted])
        graph = create_agent(model, [record], checkpointer=saver, middleware=middleware)
    else:

        class State(MessagesState):
            db: WorkspaceRef

        graph = ws.compile(StateGraph(State).add_node(tools).add_edge(START, "tools"), saver)
    run(graph, {"messages": ["go" if shape == "agent" else wanted]}, T)
    assert log(ws.at(T)) == ["a", "a left open", "c", "c left open"]
    for connection in leaked:
        connection.close()


def test_what_is_set_on_connecting_holds_in_every_node(ws, saver):
    engine, connects = create_engine(ws), []

    @sa.event.listens_for(engine, "connect")
    def prepare(connection, _):
        connects.append(connection)
        connection.create_function("twice", 1, lambda n: 2 * n)
        connection.execute("PRAGMA case_sensitive_like = ON")

    def node(state):
        with engine.connect() as connection:
            query = sa.text("select twice(2), 'a' like 'A', 'abc' regexp 'b'")
            assert connection.execute(query).all() == [(4, 0, 1)]

    ws.compile(chain(node, node), saver).invoke({}, T)
    assert len(connects) == 1


@pytest.mark.parametrize("watch", [True, False])
def test_reads_are_watched(ws, saver, main, watch):
    engine = create_engine(ws, watch=watch)

    def node(state):
        with engine.connect() as connection:
            seen = connection.scalar(sa.text("select balance from accounts"))
        add(engine, str(seen))

    ws.compile(chain(lambda state: add(engine, "first"), node), saver).invoke({}, T)
    main.execute("update accounts set balance = 0")
    if watch:
        with pytest.raises(MergeConflict, match="accounts"):
            ws.publish(T)
    else:
        ws.publish(T)
        assert log(main) == ["100", "first"]


def test_steps_without_a_framework(main):
    ws = anabranch.Workspace(main)
    engine = create_engine(ws)
    with ws.step("a") as step:
        Base.metadata.create_all(engine)
        add(engine, "a")
        ws.connect().execute("insert into log (what) values ('before a refresh')")
        step.refresh()
        kept = ws.connect()
        kept.execute("insert into log (what) values ('left open')")
    with pytest.raises(WorkspaceError, match="has ended"):
        kept.execute("select 1")

    def fails():
        with ws.step("a"):
            add(engine, "lost")
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fails()
    with ws.step("b"):
        assert sa.inspect(engine).get_table_names() == []
    with pytest.raises(WorkspaceError, match="not inside a step"):
        ws.connect()
    ws.publish("a")
    assert log(main) == ["a", "before a refresh", "left open"]


async def test_an_async_engine(ws, saver, main):
    engine, together = create_async_engine(ws, pool_pre_ping=True), asyncio.Barrier(3)
    sessions = sa_async.async_sessionmaker(engine)

    def node(what, keeps):
        async def work(state):
            async with sessions() as session:
                session.add_all([Entry(what=what), Entry(what=what)])
                await session.flush()
                await together.wait()
                assert (await session.scalars(ALL)).all() == [what, what]
                await (session.commit() if keeps else session.rollback())

        return work

    async def then(state):
        async with engine.begin() as connection:
            await connection.execute(sa.insert(Entry), [{"what": "d"}, {"what": "e"}])
            await connection.exec_driver_sql("delete from log where what = 'e'")
            assert [it async for it in await connection.stream_scalars(ALL)] == [*"aaccd"]
            assert await connection.run_sync(lambda it: sa.inspect(it).has_table("log"))
        await ws.apublish()

    nodes = node("a", True), node("b", False), node("c", True)
    await ws.compile(parallel(*nodes, then=then), saver).ainvoke({}, T)
    assert log(main) == [*"aaccd"]
    await engine.dispose()


async def test_an_async_statement_leaves_the_loop_free_and_can_be_cancelled(main):
    ws = anabranch.Workspace(main)
    engine, loop, began = create_async_engine(ws), asyncio.get_running_loop(), asyncio.Event()

    @sa.event.listens_for(engine.sync_engine, "connect")
    def prepare(connection, _):
        connection.create_function(
            "begin_it", 0, lambda: loop.call_soon_threadsafe(began.set) and 1
        )

    async def endless():
        query = "with recursive n(i) as (select begin_it() union all select i from n) "
        async with engine.connect() as connection:
            await connection.exec_driver_sql(query + "select count(*) from n")

    async with ws.step("t"):
        running = asyncio.create_task(endless())
        await began.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        async with engine.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
            await connection.execute(sa.insert(Entry).values(what="after"))
    assert log(ws.at("t")) == ["after"]


async def test_misuse_names_the_way_that_works(ws, main):
    with pytest.raises(InvalidInput, match="needs a workspace, not a Branch"):
        create_engine(main)
    engine = sa_async.create_async_engine("sqlite+aiosqlite://", async_creator=ws.aconnect)
    with pytest.raises(sa.exc.DBAPIError, match=r"anabranch\.sqlalchemy\.create_async_engine"):
        await engine.connect()
