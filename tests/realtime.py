"""A realtime model whose server-side events a test triggers by hand."""

import asyncio

from livekit import rtc
from livekit.agents import llm, utils


async def stream(*items):
    for item in items:
        yield item


class Realtime(llm.RealtimeModel):
    def __init__(self):
        flags = ("turn_detection", "user_transcription", "audio_output", "mutable_chat_context")
        super().__init__(
            capabilities=llm.RealtimeCapabilities(
                message_truncation=False,
                auto_tool_reply_generation=True,
                manual_function_calls=False,
                **dict.fromkeys(flags, True),
            )
        )

    def session(self, **_):
        self.live = Session(self)
        return self.live

    async def aclose(self):
        pass


class Session(llm.RealtimeSession):
    chat_ctx = property(lambda self: llm.ChatContext.empty())
    tools = property(lambda self: llm.ToolContext.empty())

    def hear(self, text):
        event = llm.InputTranscriptionCompleted(utils.shortuuid(), text, is_final=True)
        self.emit("input_audio_transcription_completed", event)

    def reply(self, text, tool=None, user_initiated=False):
        modalities = asyncio.Future()
        modalities.set_result(["audio", "text"])
        audio = stream(rtc.AudioFrame(b"\0\1" * 16000, 16000, 1, 16000))
        message = llm.MessageGeneration(utils.shortuuid(), stream(text), audio, modalities)
        calls = [llm.FunctionCall(call_id="1", name=tool, arguments="{}")] if tool else []
        event = llm.GenerationCreatedEvent(stream(message), stream(*calls), user_initiated)
        self.emit("generation_created", event)
        return event

    def generate_reply(self, *, instructions="", **_):
        future = asyncio.Future()
        future.set_result(self.reply(instructions or "", user_initiated=True))
        return future

    async def nothing(self, *_, **__):
        pass

    def ignore(self, *_, **__):
        pass

    update_instructions = update_chat_ctx = update_tools = aclose = nothing
    update_options = push_audio = push_video = commit_audio = clear_audio = ignore
    interrupt = truncate = ignore
