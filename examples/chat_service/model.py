"""Stands in for a real model. To use one, give `create_agent` its name instead."""

import json
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatResult

FILE_TICKET = "insert into tickets (customer, problem) values (?, ?)"


class ScriptedModel(BaseChatModel):
    """Files each message as a ticket, remembers it, and answers with the ticket's number."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        last = messages[-1]
        if isinstance(last, HumanMessage):
            calls = [
                call("sql_write", sql=FILE_TICKET, parameters=[last.name, last.text]),
                call("remember", fact=f"Reported: {last.text}"),
            ]
            answer = AIMessage("", tool_calls=calls)
        else:
            written = [message for message in messages if message.name == "sql_write"][-1]
            answer = AIMessage(f"Filed as ticket {json.loads(written.text)['last_rowid']}.")
        return ChatResult(generations=[ChatGeneration(message=answer)])


def call(tool: str, **arguments: Any) -> ToolCall:
    return ToolCall(name=tool, args=arguments, id=uuid4().hex)
