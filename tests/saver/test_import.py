import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from .graphs import DeltaState, TranscriptState, approval, config, contents, echo, one_node


@pytest.fixture(params=["postgres", "sqlite"])
def source(request):
    if request.param == "postgres":
        opened = PostgresSaver.from_conn_string(request.getfixturevalue("empty_postgres_url"))
    else:
        opened = SqliteSaver.from_conn_string(":memory:")
    with opened as source:
        source.setup()
        yield source


def test_a_paused_thread_resumes_after_the_import(source, saver):
    def delta(target):
        return one_node(DeltaState, lambda _: {"items": ["node"]}, target)

    calls = []
    approval(source, calls).invoke({"messages": ["apply"]}, config())
    for turn in range(5):
        delta(source).invoke({"items": [turn]}, config("delta"))

    assert saver.import_from(source) == 2 + 15
    assert saver.import_from(source) == 0
    assert list(saver.list(None)) == list(source.list(None))
    resumed = approval(saver, calls).invoke(Command(resume="yes"), config())
    assert (contents(resumed), calls) == (["apply", "pulled", "yes"], ["pull"])
    expected = delta(source).invoke({"items": [5]}, config("delta"))
    assert delta(saver).invoke({"items": [5]}, config("delta")) == expected


def test_an_import_that_was_cut_short_goes_on(saver):
    class Failing(InMemorySaver):
        fail_after = 150

        def list(self, *arguments, **options):
            for count, found in enumerate(super().list(*arguments, **options)):
                if count == self.fail_after:
                    raise ConnectionError
                yield found

    source = Failing()
    for turn in range(60):
        echo(source, TranscriptState).invoke({"messages": [str(turn)]}, config())
    with pytest.raises(ConnectionError):
        saver.import_from(source)
    source.fail_after = None
    assert 0 < saver.import_from(source) < 180
    ours, theirs = echo(saver, TranscriptState), echo(source, TranscriptState)
    assert list(ours.get_state_history(config())) == list(theirs.get_state_history(config()))
    assert len(ours.invoke({"messages": ["more"]}, config())["messages"]) == 122


async def test_import_from_an_async_saver(saver):
    async with AsyncSqliteSaver.from_conn_string(":memory:") as source:
        await echo(source).ainvoke({"messages": ["a"]}, config())
        assert await saver.aimport_from(source) == 3
    assert contents(echo(saver).get_state(config()).values) == ["a", "re: a"]
