"""A batch for a scheduler to run: it finds the threads that are unfinished, and finishes them.

There is no queue to keep in step with the threads, because `agent.threads` is the queue.
The model is scripted, so it needs no API key.
"""

from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

NEEDS_APPROVAL_ABOVE = 1000

NEW = "select id, text from invoices where id not in (select thread_id from agent.threads)"
# A thread whose process died still shows as running.
UNFINISHED = """
    select thread_id, status from agent.threads
    where status in ('failed', 'running')
       or status = 'interrupted' and thread_id in (select invoice from approvals)
    order by thread_id"""


class Invoice(TypedDict, total=False):
    db: WorkspaceRef
    id: str
    text: str
    dollars: int


class ScriptedModel:
    """Stands in for a model that reads an invoice's total, and times out on its first scan."""

    def __init__(self) -> None:
        self.has_timed_out = False

    def total(self, text: str) -> int:
        if "scan" in text and not self.has_timed_out:
            self.has_timed_out = True
            raise TimeoutError("the model timed out")
        return int(text.rpartition("$")[2])


def build(saver: AnabranchSaver, model: ScriptedModel) -> CompiledStateGraph:
    ws = Workspace(saver.branch)

    def read(state: Invoice) -> Invoice:
        return {"dollars": model.total(state["text"])}

    def pay(state: Invoice) -> None:
        # A resumed node runs again from its top. This row still lands once.
        ws.execute("insert into payments values (?, ?)", (state["id"], state["dollars"]))
        if state["dollars"] > NEEDS_APPROVAL_ABOVE:
            interrupt("Approve?")
        ws.publish()

    builder = StateGraph(Invoice).add_sequence([read, pay]).add_edge(START, "read")
    return ws.compile(builder, checkpointer=saver)


def run_batch(graph: CompiledStateGraph, saver: AnabranchSaver) -> None:
    # Raises Busy if the last batch has overrun, whose running threads must be left alone.
    with saver.lock("batch"):
        for thread_id, status in saver.branch.execute(UNFINISHED):
            run(graph, thread_id, Command(resume=True) if status == "interrupted" else None)
        for thread_id, text in saver.branch.execute(NEW):
            run(graph, thread_id, Invoice(id=thread_id, text=text))


def run(graph: CompiledStateGraph, thread_id: str, start: Invoice | Command | None) -> None:
    try:
        graph.invoke(start, {"configurable": {"thread_id": thread_id}})
    except TimeoutError as error:
        print(f"  {thread_id} is left for the next batch: {error}")


def report(books: anabranch.Branch) -> None:
    for thread_id, status, payments in books.execute("""
        select thread_id, status, (select count(*) from payments where invoice = thread_id)
        from agent.threads order by thread_id"""):
        print(f"  {thread_id}: {status}, payments: {payments}")


def main() -> None:
    with anabranch.open(":memory:") as db:
        books = db.main
        books.executescript("""
            create table invoices (id text primary key, text text);
            create table approvals (invoice text primary key);
            create table payments (invoice text, dollars integer);
            insert into invoices values
                ('inv-1', 'Paper, $80'), ('inv-2', 'Laptops, $4200'),
                ('inv-3', 'A blurred scan, $310'), ('inv-4', 'A yacht, $900000');""")
        saver = AnabranchSaver(books)
        graph = build(saver, ScriptedModel())

        print("Monday's batch")
        run_batch(graph, saver)
        report(books)

        books.execute("insert into approvals values ('inv-2')")

        print("Tuesday's batch, after a manager has approved inv-2")
        run_batch(graph, saver)
        report(books)


if __name__ == "__main__":
    main()
