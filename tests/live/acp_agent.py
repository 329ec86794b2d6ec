"""An ACP agent built on the official SDK.

It asks for permission to save its prompt, and saves it if that is granted.
"""

import asyncio
from pathlib import Path
from typing import Any, cast

import acp
from acp.schema import (
    AgentMessageChunk,
    AllowedOutcome,
    PermissionOption,
    SessionMode,
    SessionModeState,
    TextContentBlock,
    ToolCallStart,
    ToolCallUpdate,
)

OPTIONS = [
    PermissionOption(option_id="yes", name="Allow", kind="allow_once"),
    PermissionOption(option_id="no", name="Reject", kind="reject_once"),
]


def words(text: str) -> AgentMessageChunk:
    return AgentMessageChunk(content=TextContentBlock(text=text))


class Scribe:
    client: acp.Client
    folder: Path

    def on_connect(self, conn: acp.Client) -> None:
        self.client = conn

    async def initialize(
        self, protocol_version: int, **_: Any
    ) -> acp.InitializeResponse:
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd: str, **_: Any) -> acp.NewSessionResponse:
        self.folder = Path(cwd)
        modes = SessionModeState(
            current_mode_id="ask", available_modes=[SessionMode(id="ask", name="Ask")]
        )
        return acp.NewSessionResponse(session_id="only", modes=modes)

    async def set_session_mode(self, **_: Any) -> acp.SetSessionModeResponse:
        return acp.SetSessionModeResponse()

    async def prompt(
        self, session_id: str, prompt: list[Any], **_: Any
    ) -> acp.PromptResponse:
        await self.client.session_update(session_id, words("One moment."))
        await self.client.session_update(
            session_id,
            ToolCallStart(tool_call_id="save", title="Save the prompt", kind="edit"),
        )
        answer = await self.client.request_permission(
            session_id, ToolCallUpdate(tool_call_id="save"), OPTIONS
        )
        is_allowed = (
            isinstance(answer.outcome, AllowedOutcome)
            and answer.outcome.option_id == "yes"
        )
        if is_allowed:
            (self.folder / "saved").write_text(prompt[0].text, encoding="utf-8")
        await self.client.session_update(
            session_id,
            words("Saved." if is_allowed else "Refused."),
        )
        return acp.PromptResponse(stop_reason="end_turn")


# The SDK answers "no such method" for the optional methods that `Scribe` omits.
asyncio.run(acp.run_agent(cast(acp.Agent, Scribe())))
