"""A mortgage-prequalification agent on LangGraph.

The model and the credit bureau are scripted, so it needs no API key. The graph, the checkpoints
and the database are real.
"""

import json
import re
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import interrupt

from anabranch.langgraph import AnabranchSaver

MAX_DTI = 0.43
MAX_LTV = 0.90
ANNUAL_RATE = 0.065
MONTHS = 360

DOCUMENTS = {
    "pay stub": "Gross monthly pay: $9,800",
    "appraisal": "Appraised value: $480,000",
}


class Application(MessagesState):
    applicant: str
    loan: int
    income: int
    home_value: int
    credit_score: int
    debts: int
    dti: float
    ltv: float
    decision: str


def scripted_model(text: str) -> int:
    """Stands in for a model that reads the amount out of a text."""
    return int(re.findall(r"\$([\d,]+)", text)[0].replace(",", ""))


def scripted_bureau(applicant: str, ledger: Path) -> dict[str, int]:
    """Stands in for a paid service. Its ledger, outside the database, has a line for each pull."""
    with ledger.open("a") as file:
        print(json.dumps({"pulled": applicant}), file=file)
    return {"credit_score": 742, "debts": 1150}


def _says(text: str, **update: Any) -> dict[str, Any]:
    return {"messages": [AIMessage(text)], **update}


def build(saver: AnabranchSaver, ledger: Path) -> CompiledStateGraph:
    def collect_details(state: Application) -> dict[str, Any]:
        loan = scripted_model(state["messages"][0].text)
        return _says(f"{state['applicant']} asks for ${loan:,}.", loan=loan)

    def extract_documents(state: Application) -> dict[str, Any]:
        income, value = map(scripted_model, DOCUMENTS.values())
        text = f"Income is ${income:,} a month; the home is worth ${value:,}."
        return _says(text, income=income, home_value=value)

    def pull_bureau(state: Application) -> dict[str, Any]:
        report = scripted_bureau(state["applicant"], ledger)
        return _says(
            f"Score {report['credit_score']}, debts ${report['debts']:,} a month.", **report
        )

    def check_ratios(state: Application) -> dict[str, Any]:
        rate = ANNUAL_RATE / 12
        payment = state["loan"] * rate / (1 - (1 + rate) ** -MONTHS)
        dti = round((payment + state["debts"]) / state["income"], 2)
        ltv = round(state["loan"] / state["home_value"], 2)
        text = f"DTI {dti:.0%} (limit {MAX_DTI:.0%}), LTV {ltv:.0%} (limit {MAX_LTV:.0%})."
        return _says(text, dti=dti, ltv=ltv)

    def within_limits(state: Application) -> str:
        return "underwriter" if state["dti"] <= MAX_DTI and state["ltv"] <= MAX_LTV else "decline"

    def underwriter(state: Application) -> dict[str, Any]:
        approved = interrupt({"question": "Approve?", "dti": state["dti"], "ltv": state["ltv"]})
        decision = "approved" if approved else "declined"
        return _says(f"The underwriter has {decision} the application.", decision=decision)

    def decline(state: Application) -> dict[str, Any]:
        return _says("Declined: the ratios are outside the limits.", decision="declined")

    builder = StateGraph(Application)
    builder.add_sequence([collect_details, extract_documents, pull_bureau, check_ratios])
    builder.add_node(underwriter).add_node(decline)
    builder.add_edge(START, "collect_details")
    builder.add_conditional_edges("check_ratios", within_limits, ["underwriter", "decline"])
    builder.add_edge("underwriter", END).add_edge("decline", END)
    return builder.compile(checkpointer=saver)
