import asyncio

import pytest

from anabranch.langgraph import AnabranchSaver, Workspace

SCHEMA = """
    create table log (id integer primary key, what text);
    create table accounts (id integer primary key, balance integer);
    insert into accounts values (1, 100);
"""


@pytest.fixture
def ws(main):
    main.executescript(SCHEMA)
    return Workspace(main)


@pytest.fixture
def saver(main):
    return AnabranchSaver(main)


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Invoke a graph in one of the two ways."""

    def invoke(graph, start, config, **options):
        if request.param == "sync":
            return graph.invoke(start, config, **options)
        return asyncio.run(graph.ainvoke(start, config, **options))

    return invoke
