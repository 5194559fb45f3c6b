"""Thirty customers talk to one agent at once, about five shared loans and ten promotions.

Each pays into a loan, which a clerk must approve, and then asks for a promotion. There is no merge
rule and no lock. The model is scripted, so this needs no API key.

Usage: python loan_desk.py [tool|turn]
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from threading import Barrier
from typing import Any, Self
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, tool
from langgraph.types import Command, interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace

CUSTOMERS = range(1, 31)
SCHEMA = """
create table loans (id integer primary key, owed integer);
create table payments (id integer primary key, loan references loans, customer, amount);
create table promotions (remaining integer);
create table winners (customer);
insert into loans values (1, 1000), (2, 1000), (3, 1000), (4, 1000), (5, 1000);
insert into promotions values (10);
"""
LEDGER = """
select loans.id, owed, count(*), sum(amount) from loans join payments on loan = loans.id group by 1
"""
PAID, WON, SOLD_OUT = "Your payment is in.", "You have a promotion.", "The promotions are gone."


def tools_of(ws: Workspace) -> list[BaseTool]:
    @tool
    def pay(customer: int, loan: int, amount: int) -> str:
        """Pay into a loan, once a clerk agrees."""
        interrupt(f"Accept {amount} for loan {loan}?")
        pay_off = "update loans set owed = owed - :amount where id = :loan and owed >= :amount"
        if not ws.execute(pay_off, {"amount": amount, "loan": loan}).rowcount:
            return "That is more than is owed."
        record = "insert into payments (loan, customer, amount) values (?, ?, ?)"
        ws.execute(record, (loan, customer, amount))
        return PAID

    @tool
    def claim(customer: int) -> str:
        """Give the customer a promotion, if one is left."""
        take = "update promotions set remaining = remaining - 1 where remaining > 0"
        if not ws.execute(take).rowcount:
            return SOLD_OUT
        ws.execute("insert into winners values (?)", (customer,))
        return WON

    return [pay, claim]


class ScriptedModel(BaseChatModel):
    """Calls the tool that the customer names, until a result stands. Then it repeats that."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        request = next(it for it in reversed(messages) if it.name == "customer")
        # The database's notices come as human messages too.
        since = [*takewhile(lambda it: it.type != "human", reversed(messages))]
        if since and getattr(since[0], "status", None) == "success":
            answer = AIMessage(since[0].text)
        else:
            name, *arguments = request.text.split()
            named = dict(zip(("customer", "loan", "amount"), map(int, arguments), strict=False))
            answer = AIMessage("", tool_calls=[ToolCall(name=name, args=named, id=uuid4().hex)])
        return ChatResult(generations=[ChatGeneration(message=answer)])


def serve(db: anabranch.Database, publish: Any) -> dict[int, list[str]]:
    """What each customer was told."""
    db.main.executescript(SCHEMA)
    ws, all_waiting = Workspace(db.main), Barrier(len(CUSTOMERS), timeout=300)
    agent = create_agent(
        ScriptedModel(),
        tools_of(ws),
        checkpointer=AnabranchSaver(db.main),
        middleware=[ws.middleware(publish=publish)],
    )

    def visit(customer: int) -> list[str]:
        thread: RunnableConfig = {"configurable": {"thread_id": f"customer-{customer}"}}
        answers = []
        for request in (f"pay {customer} {customer % 5 + 1} {customer}", f"claim {customer}"):
            all_waiting.wait()
            message = {"role": "user", "name": "customer", "content": request}
            state = agent.invoke({"messages": [message]}, thread)
            while "__interrupt__" in state:
                state = agent.invoke(Command(resume="approved"), thread)
            answers.append(state["messages"][-1].text)
        return answers

    with ThreadPoolExecutor(len(CUSTOMERS)) as pool:
        return dict(zip(CUSTOMERS, pool.map(visit, CUSTOMERS), strict=True))


def main(publish: str = "turn") -> None:
    with tempfile.TemporaryDirectory() as folder, anabranch.open(Path(folder, "desk.db")) as db:
        told = serve(db, publish)
        for loan, owed, payments, paid in db.main.execute(LEDGER):
            print(f"loan {loan}: {payments} payments of {paid} in all, {owed} still owed")
        print("told of a promotion:", *(customer for customer in told if WON in told[customer]))
        winners = db.main.execute("select customer from winners order by 1")
        print("have a promotion:   ", *(customer for (customer,) in winners))


if __name__ == "__main__":
    main(*sys.argv[1:])
