from uuid import uuid4

from agents import Agent, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from anabranch.openai_agents import AnabranchSession, workspace_tool

from .parts import BaseDriver, tools


def model(*script):
    """Each entry is one message, a list of (tool, arguments). After those it answers "done"."""
    steps = [[function_call(*it, call_id=uuid4().hex) for it in calls] for calls in script]
    return ScriptedModel([*steps, [assistant_message("done")]])


def make_agent(ws, *script, name="desk", more_tools=(), **options):
    marked = [
        workspace_tool(function_tool(it, needs_approval=it.__name__ == "pay")) for it in tools(ws)
    ]
    return Agent(name, tools=[*marked, *more_tools], model=model(*script), **options)


def approved(state):
    for call in state.get_interruptions():
        state.approve(call)
    return state


class Driver(BaseDriver):
    @property
    def session(self):
        return AnabranchSession(self.name, self.ws)

    async def say(self, text, *script):
        await self.session.run(make_agent(self.ws, *script), text)

    async def load_paused(self):
        agent = make_agent(self.ws)
        state = await self.session.load_state(agent)
        return lambda: self.session.run(agent, approved(state))

    async def rewind(self):
        session = self.session
        while (await session.pop_item()).get("role") != "user":
            pass

    async def fork(self, name):
        await self.session.fork(name)
        return Driver(self.ws, name)
