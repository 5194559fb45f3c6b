"""An order desk as an MLflow `ResponsesAgent`, which resumes and forks by checkpoint id.

Each message adds an item to the order. "checkout" asks for approval, and "yes" publishes the order.
It has no model, so it needs no API key. In this folder:

    pip install mlflow
    DATABASE=shop.db mlflow models serve --env-manager local --model-uri "$(python log.py)"
    curl localhost:5000/invocations --json '{"input": [{"role": "user", "content": "tea"}]}'

The reply's `custom_outputs` have a `thread_id` and a `checkpoint_id`. Send them as `custom_inputs`
to go on from that reply, whether or not it is the thread's newest. Without a `checkpoint_id`, the
thread goes on from its newest.
"""

import os
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import ResponsesAgent
from mlflow.types.responses import ResponsesAgentRequest, ResponsesAgentResponse

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

SCHEMA = "create table if not exists orders (id integer primary key, thread text, item text)"


class State(MessagesState):
    db: WorkspaceRef


def build_graph(ws: Workspace, saver: AnabranchSaver) -> Any:
    def order(config: RunnableConfig) -> str:
        select = "select item from orders where thread = ? order by id"
        rows = ws.execute(select, [config["configurable"]["thread_id"]])
        return ", ".join(item for (item,) in rows)

    def add(state: State, config: RunnableConfig) -> dict[str, Any]:
        values = [config["configurable"]["thread_id"], state["messages"][-1].text]
        ws.execute("insert into orders (thread, item) values (?, ?)", values)
        return {"messages": [AIMessage(f"So far: {order(config)}")]}

    def checkout(state: State, config: RunnableConfig) -> dict[str, Any]:
        if interrupt(f"Order {order(config)}?") != "yes":
            return {"messages": [AIMessage("Not ordered")]}
        ws.publish()
        return {"messages": [AIMessage("Ordered")]}

    def route(state: State) -> str:
        return "checkout" if state["messages"][-1].text == "checkout" else "add"

    builder = StateGraph(State).add_node(add).add_node(checkout)
    return ws.compile(builder.add_conditional_edges(START, route), checkpointer=saver)


class OrderDesk(ResponsesAgent):
    def load_context(self, context: object) -> None:
        # From the server's environment, so that the logged model holds no address or password.
        db = anabranch.open(os.environ["DATABASE"], create=True)
        db.main.execute(SCHEMA)
        self.saver = AnabranchSaver(db.main)
        self.graph = build_graph(Workspace(db.main), self.saver)

    def predict(self, request: ResponsesAgentRequest) -> ResponsesAgentResponse:
        try:
            return self.reply_to(request)
        except anabranch.Error as error:
            # MLflow shows its clients the message of no other exception.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def reply_to(self, request: ResponsesAgentRequest) -> ResponsesAgentResponse:
        given = request.custom_inputs or {}
        thread = {"thread_id": given.get("thread_id") or uuid4().hex}
        start = {"configurable": {**thread}}
        if checkpoint := given.get("checkpoint_id"):
            start["configurable"]["checkpoint_id"] = checkpoint
        text = HumanMessage(self.prep_msgs_for_cc_llm(request.input)[-1]["content"]).text

        # Under the lock, the thread's newest checkpoint is the one that this request made.
        with self.saver.lock(thread["thread_id"], wait=30):
            before = self.graph.get_state(start)
            if checkpoint and before.created_at is None:
                raise anabranch.NotFound(f"the thread has no checkpoint {checkpoint}")
            new = Command(resume=text) if before.interrupts else {"messages": [HumanMessage(text)]}
            self.graph.invoke(new, start)
            after = self.graph.get_state({"configurable": thread})

        reply = after.interrupts[0].value if after.interrupts else after.values["messages"][-1].text
        return ResponsesAgentResponse(
            output=[self.create_text_output_item(reply, id=uuid4().hex)],
            custom_outputs={
                **thread,
                "checkpoint_id": after.config["configurable"]["checkpoint_id"],
            },
        )


set_model(OrderDesk())
