from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

from anabranch.pydantic_ai import AnabranchConversationStore

from .parts import BaseDriver, tools


def scripted(*script):
    messages = iter(script)

    async def answer(*_):
        calls = [ToolCallPart(name, arguments) for name, arguments in next(messages, [])]
        return ModelResponse(calls or [TextPart("done")])

    return FunctionModel(answer)


class ErrorsAsResults(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, error, **_):
        if not isinstance(error, ValueError):
            raise error
        return str(error)


class Driver(BaseDriver):
    @property
    def store(self):
        return AnabranchConversationStore(self.ws)

    def agent(self, *script, more=()):
        book, pay, fail = tools(self.ws)
        return Agent(
            scripted(*script),
            tools=[book, Tool(pay, requires_approval=True), fail, *more],
            output_type=[str, DeferredToolRequests],
            capabilities=[ErrorsAsResults(), self.store.capability()],
        )

    async def load(self):
        return await self.store.load(self.name) or Conversation(conversation_id=self.name)

    async def run(self, text, *script, more=()):
        """A turn that is not saved."""
        return await self.agent(*script, more=more).run(text, conversation=await self.load())

    async def say(self, text, *script):
        await self.store.save(await self.run(text, *script))

    async def load_paused(self):
        paused = await self.load()

        async def approve():
            answers = paused.deferred_tool_requests.build_results(approve_all=True)
            run = self.agent().run(conversation=paused, deferred_tool_results=answers)
            await self.store.save(await run)

        return approve

    async def rewind(self):
        stored = await self.load()
        turns = [
            index
            for index, message in enumerate(stored.messages)
            if any(isinstance(part, UserPromptPart) for part in message.parts)
        ]
        await self.store.branch(self.name, at=turns[-1], expected_revision=stored.revision)

    async def fork(self, name):
        await self.store.fork(self.name, new_conversation_id=name)
        return Driver(self.ws, name)
