"""LangGraph.js with its own saver for PostgreSQL."""

import pytest

from .running import rows


@pytest.mark.parametrize("schema", ["public", "agents"])
def test_a_graph_is_interrupted_resumed_and_forked(node, url, schema):
    assert node("langgraph.js", schema) == "done\n"
    threads = f"select thread_id, count(*) from {schema}.checkpoints group by 1"
    assert rows(url, threads) == [("bob", 3)]
