import inspect

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.conformance import checkpointer_test, validate

from anabranch.langgraph import AnabranchSaver

pytestmark = pytest.mark.everywhere


async def test_the_official_suite_passes_whole(place):
    @checkpointer_test(name="AnabranchSaver")
    async def create():
        async with AnabranchSaver.from_conn_string(place) as saver:
            await saver.setup()
            yield saver

    results = (await validate(create)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


def test_only_methods_that_need_no_storage_are_inherited():
    methods = {name for name, _ in inspect.getmembers(BaseCheckpointSaver, inspect.isfunction)}
    assert methods - set(vars(AnabranchSaver)) == {"get", "aget", "with_allowlist"}
