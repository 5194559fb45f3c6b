import uuid

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException, tool
from langgraph.types import Command

from anabranch.deepagents import WorkspaceBackend
from anabranch.langgraph import AnabranchSaver, Workspace

from .parts import BaseDriver, tools

APPROVAL = Command(resume={"decisions": [{"type": "approve"}]})


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def scripted(*script):
    """Sub-agents share their parent's model. An empty entry is the answer "done"."""

    def messages():
        entries = iter(script)
        while True:
            calls = [
                {"name": name, "args": arguments, "id": uuid.uuid4().hex}
                for name, arguments in next(entries, [])
            ]
            yield AIMessage("" if calls else "done", tool_calls=calls)

    return Scripted(messages=messages(), disable_streaming=True)


class Driver(BaseDriver):
    workspace_class = Workspace
    publish = "manual"

    @property
    def config(self):
        return {"configurable": {"thread_id": self.name}}

    def agent(self, *script, more=(), backend=None, **options):
        book, pay, fail = tools(self.ws)

        @tool("fail")
        def failing() -> str:
            """Writes, and then raises."""
            try:
                return fail()
            except ValueError as error:
                raise ToolException(str(error)) from error

        failing.handle_tool_error = True
        defaults = {
            "backend": backend or WorkspaceBackend(self.ws),
            "middleware": [self.ws.middleware(publish=self.publish)],
            "checkpointer": AnabranchSaver(self.ws.branch),
            "interrupt_on": {"pay": True},
        }
        return create_deep_agent(
            scripted(*script), [book, pay, failing, *more], **{**defaults, **options}
        )

    async def say(self, text, *script, **options):
        said = {"messages": [{"role": "user", "content": text}]}
        return await self.agent(*script, **options).ainvoke(said, self.config)

    async def load_paused(self):
        [asked] = (await self.agent().aget_state(self.config)).interrupts
        answer = Command(resume={asked.id: APPROVAL.resume})
        return lambda: self.agent().ainvoke(answer, self.config)

    async def rewind(self):
        agent = self.agent()
        state = await agent.aget_state(self.config)
        while state.metadata["source"] != "input":
            state = await agent.aget_state(state.parent_config)
        await agent.aupdate_state(state.parent_config, None, as_node="__copy__")

    async def fork(self, name):
        await AnabranchSaver(self.ws.branch).acopy_thread(self.name, name)
        return Driver(self.ws, name)

    async def data(self):
        # A snapshot has the writes of a finished tool call before its step has a checkpoint.
        return self.ws.at(await self.agent().aget_state(self.config))
