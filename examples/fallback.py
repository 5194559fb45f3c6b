"""Retry a step that times out, and fall back to an earlier checkpoint when a whole path fails.

Neither needs code that undoes anything: the rows rewind with the state.
The models are scripted, so it needs no API key.
"""

from collections.abc import Iterator
from typing import TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import RetryPolicy

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

BUDGET = 900


class Trip(TypedDict, total=False):
    db: WorkspaceRef
    model: str


class OverBudget(Exception):
    pass


class ScriptedModels:
    """The small one plans badly. The large one times out halfway through its first answer."""

    def __init__(self) -> None:
        self.has_timed_out = False

    def plan(self, model: str) -> Iterator[tuple[str, int]]:
        if model == "small":
            yield from [("flight", 700), ("resort", 600)]
            return
        yield "train", 150
        if not self.has_timed_out:
            self.has_timed_out = True
            print("the large model times out after one row, and is retried")
            raise TimeoutError
        yield "hotel", 400


def build(ws: Workspace, models: ScriptedModels) -> CompiledStateGraph:
    def register(state: Trip) -> None:
        ws.execute("insert into bookings values ('conference', 300)")

    def plan(state: Trip) -> None:
        for booking in models.plan(state["model"]):
            ws.execute("insert into bookings values (?, ?)", booking)

    def confirm(state: Trip) -> None:
        [(total,)] = ws.execute("select sum(dollars) from bookings")
        if total > BUDGET:
            raise OverBudget(f"${total:,} is over the budget of ${BUDGET:,}")
        ws.publish()

    builder = StateGraph(Trip).add_node(register).add_node(confirm)
    builder.add_node(plan, retry_policy=RetryPolicy(retry_on=TimeoutError, jitter=False))
    builder.add_edge(START, "register").add_edge("register", "plan").add_edge("plan", "confirm")
    return ws.compile(builder, checkpointer=AnabranchSaver(ws.branch))


def bookings(data: anabranch.Branch | anabranch.Snapshot) -> list[str]:
    return [item for (item,) in data.execute("select item from bookings order by item")]


def main() -> None:
    with anabranch.open(":memory:") as db:
        db.main.execute("create table bookings (item text, dollars integer)")
        ws = Workspace(db.main)
        graph = build(ws, ScriptedModels())
        config: RunnableConfig = {"configurable": {"thread_id": "trip-1"}}

        try:
            graph.invoke({"model": "small"}, config)
        except OverBudget as error:
            print(f"the small model failed: {error}")
            print(f"its path had written {bookings(ws.at(graph.get_state(config)))}")

            history = graph.get_state_history(config)
            earlier = next(past for past in history if past.next == ("plan",))
            print(f"back to before the plan: {bookings(ws.at(earlier))}")
            graph.invoke(None, graph.update_state(earlier.config, {"model": "large"}))

        print(f"published: {bookings(db.main)}")


if __name__ == "__main__":
    main()
