"""A mortgage agent on LangGraph that keeps its findings and its offer in SQL tables.

The model and the credit bureau are scripted, so it needs no API key. The graph, the checkpoints
and the database are real.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

SCHEMA = """
create table applications (id text primary key, applicant text, status text);
create table credit_scores (applicant text primary key, score integer);
create table findings (application text, name text, value integer, primary key (application, name));
create table offers (application text primary key, policy text, amount integer, rate real);
"""

DOCUMENTS = {
    "requested": "I would like to borrow $400,000 for a house.",
    "income": "Gross monthly pay: $9,800",
    "home_value": "Appraised value: $480,000",
}


class Policy(NamedTuple):
    max_loan_to_value: float
    rate: float


POLICIES = {"cautious": Policy(0.75, 6.1), "growth": Policy(0.90, 6.6)}
PRIME_SCORE = 700
SUBPRIME_SURCHARGE = 1.5

# Another system keeps these scores up to date, on main.
SCORE = "select score from credit_scores join applications using (applicant) where id = ?"


class Application(MessagesState):
    db: WorkspaceRef
    id: str
    approved: bool
    policy: str


def scripted_model(text: str) -> int:
    """Stands in for a model that reads the amount out of a text."""
    return int(re.findall(r"\$([\d,]+)", text)[0].replace(",", ""))


def scripted_bureau(reference: str, ledger: Path) -> dict[str, int]:
    """Stands in for a paid service. Its ledger, outside the database, has a line a charge."""
    with ledger.open("a") as file:
        print(reference, file=file)
    return {"late_payments": 0, "debts": 1150}


def says(text: str, **update: Any) -> dict[str, Any]:
    return {"messages": [AIMessage(text)], **update}


def build(
    db: anabranch.Database,
    ws: Workspace,
    ledger: Path,
    after_charge: Callable[[], None] = lambda: None,
) -> CompiledStateGraph:
    def record(state: Application, found: dict[str, int]) -> None:
        rows = [(state["id"], name, value) for name, value in found.items()]
        ws.executemany("insert into findings values (?, ?, ?)", rows)

    def findings(state: Application) -> dict[str, int]:
        select = "select name, value from findings where application = ?"
        return dict(ws.execute(select, (state["id"],)).rows)

    def set_status(state: Application, status: str) -> None:
        ws.execute("update applications set status = ? where id = ?", (status, state["id"]))

    def read_documents(state: Application) -> dict[str, Any]:
        found = {name: scripted_model(text) for name, text in DOCUMENTS.items()}
        record(state, found)
        text = "Asks for ${requested:,} on a ${home_value:,} home; earns ${income:,}/month."
        return says(text.format(**found))

    def pull_bureau(state: Application) -> dict[str, Any]:
        # Rows rewind but a charge does not, so a rerun of this node gets the stored report.
        report = db.once(f"bureau:{state['id']}", lambda key: scripted_bureau(key, ledger))
        record(state, report)
        after_charge()
        return says("Debts ${debts:,}/month, {late_payments} late payments.".format(**report))

    def underwrite(state: Application) -> dict[str, Any]:
        approved = interrupt(f"Approve, with debts of ${findings(state)['debts']:,}/month?")
        status = "approved" if approved else "declined"
        set_status(state, status)
        return says(f"The underwriter has {status} it.", approved=approved)

    def after_underwriting(state: Application) -> str:
        return "make_offer" if state["approved"] else END

    def make_offer(state: Application) -> dict[str, Any]:
        found, policy = findings(state), POLICIES[state["policy"]]
        amount = min(found["requested"], round(found["home_value"] * policy.max_loan_to_value))
        [(score,)] = ws.execute(SCORE, (state["id"],))
        rate = policy.rate + (0 if score >= PRIME_SCORE else SUBPRIME_SURCHARGE)
        ws.execute(
            "insert into offers values (?, ?, ?, ?)", (state["id"], state["policy"], amount, rate)
        )
        set_status(state, "offered" if amount == found["requested"] else "counteroffered")
        return says(f"Offers ${amount:,} at {rate:.1f}%, for a score of {score}.")

    builder = StateGraph(Application)
    builder.add_sequence([read_documents, pull_bureau, underwrite]).add_node(make_offer)
    builder.add_edge(START, "read_documents")
    builder.add_conditional_edges("underwrite", after_underwriting, ["make_offer", END])
    # It stops before the offer, for the caller to choose a policy.
    return ws.compile(builder, AnabranchSaver(db.main), interrupt_before=["make_offer"])
