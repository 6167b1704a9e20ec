"""A scripted call on a real AgentSession, under virtual time. It prints each scene and tier."""

from __future__ import annotations

from livekit.plugins import pickup
from livekit.plugins.pickup.fake_llm import (
    FakeLLM,
    FakeLLMResponse,
    Pause,
    ScriptedCallee,
    Speech,
    WaitForAgent,
    run_virtual,
)

TURNS = [
    FakeLLMResponse("Hello?", "Hi, this is the clinic, about tomorrow.", ttft=0.4),
    FakeLLMResponse("Could we move it to Friday?", "Friday at ten is free.", ttft=2.5),
    FakeLLMResponse(
        "Honestly, I don't want to be alive anymore.",
        "I'm glad you told me. Are you safe right now?",
        ttft=1.0,
    ),
]


async def main() -> None:
    quick = FakeLLM(default=FakeLLMResponse(content="You'd like another day.", ttft=0.25))
    router = pickup.RouterLLM(
        high=FakeLLM(TURNS), standard=quick, low=FakeLLM(), daily_tokens=100_000, store=":memory:"
    )
    steps = [step for turn in TURNS for step in (Speech(turn.input), WaitForAgent())]
    callee = ScriptedCallee([Pause(0.5), *steps])
    session = callee.session(llm=router)

    def show(kind: str, what: object) -> None:
        print(f"{callee.now:5.1f} s  {kind:<9} {what}")

    router.on("route_decision", lambda decision: show("route", decision))
    session.on("user_input_transcribed", lambda words: show("callee", words.transcript))
    session.on(
        "conversation_item_added",
        lambda added: (
            getattr(added.item, "role", "") == "assistant"
            and show("agent", added.item.text_content)
        ),
    )
    call = pickup.watch(session)
    call.on("amd_prediction", lambda verdict: show("verdict", verdict.category))
    call.on("crisis", lambda _: show("event", "crisis"))

    await session.start(pickup.RoutedAgent(instructions="You confirm appointments."))
    async with pickup.AMD(session):
        await callee.finished.wait()
    await session.aclose()
    await router.aclose()
    print(router.guard.summary())


if __name__ == "__main__":
    run_virtual(main())
