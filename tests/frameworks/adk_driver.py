from google.adk.agents import LlmAgent
from google.adk.events import get_active_events
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.tools import FunctionTool
from google.genai import types

from anabranch.adk import AnabranchSessionService, thread_id, workspace_tool

from .parts import BaseDriver, tools

APP, USER = "shop", "user"


class Scripted(BaseLlm):
    """Each entry of `script` is a message: a list of (tool, arguments). Then it says "done"."""

    model: str = "scripted"
    script: list = []  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        calls = self.script.pop(0) if self.script else []
        parts = [types.Part.from_function_call(name=name, args=args) for name, args in calls]
        yield LlmResponse(content=types.ModelContent(parts or "done"))


def scripted_agent(tools, *script, name="clerk", **options):
    return LlmAgent(
        name=name,
        model=Scripted(script=[*script]),
        tools=tools,
        on_tool_error_callback=lambda error, **_: {"error": str(error)},
        **options,
    )


def approval(events, confirmed=True):
    """The answer to the last request for confirmation."""
    name = "adk_request_confirmation"
    asked = [[it for it in event.get_function_calls() if it.name == name] for event in events]
    answers = [
        types.FunctionResponse(id=it.id, name=name, response={"confirmed": confirmed})
        for it in [*filter(None, asked)][-1]
    ]
    return types.UserContent([types.Part(function_response=it) for it in answers])


class Driver(BaseDriver):
    @property
    def thread(self):
        return thread_id(APP, USER, self.name)

    @property
    def key(self):
        return {"app_name": APP, "user_id": USER, "session_id": self.name}

    def tools(self):
        book, pay, fail = tools(self.ws)
        pay = FunctionTool(pay, require_confirmation=True)
        return [workspace_tool(it) for it in (book, pay, fail)]

    def runner(self, agent=None, **options):
        options.setdefault("session_service", AnabranchSessionService(self.ws))
        agent = agent or scripted_agent(self.tools())
        return Runner(app_name=APP, agent=agent, auto_create_session=True, **options)

    async def run(self, runner, message="go", **options):
        message = types.UserContent(message) if isinstance(message, str) else message
        run = runner.run_async(user_id=USER, session_id=self.name, new_message=message, **options)
        return [event async for event in run]

    async def session(self):
        return await AnabranchSessionService(self.ws).get_session(**self.key)

    async def say(self, text, *script):
        return await self.run(self.runner(scripted_agent(self.tools(), *script)), text)

    async def load_paused(self):
        message = approval((await self.session()).events)
        return lambda: self.run(self.runner(), message)

    async def rewind(self, invocation=None, **options):
        last = invocation or get_active_events((await self.session()).events)[-1].invocation_id
        await self.runner(**options).rewind_async(
            user_id=USER, session_id=self.name, rewind_before_invocation_id=last
        )

    async def fork(self, name):
        await AnabranchSessionService(self.ws).copy_session(**self.key, new_session_id=name)
        return Driver(self.ws, name)
