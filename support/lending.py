"""A lender's database with a scripted agent's threads in it, for the console to show."""

from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

SCHEMA = """
create table loans (
    id integer primary key, applicant text, region text, amount integer, rate real, status text);
create table findings (loan integer, name text, value, primary key (loan, name));
insert into loans values
    (14, 'Applicant 14', 'North', 310000, 6.4, 'funded'),
    (15, 'Applicant 15', 'South', 185000, 6.9, 'funded'),
    (16, 'Applicant 16', 'West', 540000, 6.2, 'declined'),
    (17, 'Applicant 17', 'North', 400000, null, 'new'),
    (18, 'Applicant 18', 'East', 275000, null, 'new'),
    (19, 'Applicant 19', 'South', 620000, null, 'new');
"""


class Case(MessagesState):
    db: WorkspaceRef
    loan: int
    risk: dict[str, Any]


def build_agent(db: anabranch.Database) -> tuple[Any, Workspace]:
    ws = Workspace(db.main)

    @tool
    def score_loan(loan: int) -> str:
        """Pull the credit report, and price the loan."""
        if loan == 19:
            raise ConnectionError("the bureau does not answer")
        found = {"credit_score": 742, "debt_to_income": 0.31, "loan_to_value": 0.83}
        ws.executemany(
            "insert into findings values (?, ?, ?)", [(loan, *it) for it in found.items()]
        )
        ws.execute("update loans set rate = 6.1, status = 'priced' where id = ?", (loan,))
        return "score 742, DTI 0.31, LTV 0.83; priced at 6.1%"

    def model(state: Case) -> dict[str, Any]:
        if state["messages"][-1].type == "human":
            call = {"name": "score_loan", "args": {"loan": state["loan"]}, "id": "call-1"}
            said = AIMessage("I will pull the credit report and price it.", tool_calls=[call])
            return {"messages": [said], "risk": {"grade": None, "checks": 0}}
        said = AIMessage("It qualifies at 6.1%. An underwriter must approve it.")
        return {"messages": [said], "risk": {"grade": "A", "checks": 3}}

    def approve(state: Case) -> None:
        if state["loan"] == 18:
            interrupt("Approve loan 18?")
        ws.execute("update loans set status = 'approved' where id = ?", (state["loan"],))

    def after_model(state: Case) -> str:
        return "tools" if state["messages"][-1].tool_calls else "approve"

    builder = StateGraph(Case).add_node(model).add_node(approve)
    builder.add_node("tools", ToolNode([score_loan], handle_tool_errors=False))
    builder.add_edge(START, "model").add_edge("tools", "model").add_edge("approve", END)
    builder.add_conditional_edges("model", after_model, ["tools", "approve"])
    return ws.compile(builder, AnabranchSaver(db.main)), ws


def create(path: Path) -> None:
    """Thread `loan-17` is rewound once and published, 18 is interrupted, and 19 has failed."""
    with anabranch.open(path, actor="lending") as db:
        with db.main.transaction(message="Load the applications") as load:
            load.executescript(SCHEMA)
        graph, ws = build_agent(db)
        for loan in (19, 18, 17):
            config = {"configurable": {"thread_id": f"loan-{loan}"}}
            question = f"Can we offer applicant {loan} a 30-year mortgage?"
            try:
                graph.invoke({"messages": [question], "loan": loan}, config)
            except ConnectionError:
                assert loan == 19
        graph.invoke(None, list(graph.get_state_history(config))[2].config)
        ws.publish(config)
