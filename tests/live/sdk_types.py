"""Validates the requests and streams in recorded.json with the providers' SDK types."""

import copy
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import anthropic.types.message_create_params
import groq.types.chat.completion_create_params
import ollama._types
import openai.types.audio.transcription_create_params
import openai.types.chat.completion_create_params
import openai.types.responses.response_create_params
from google.genai import types as gemini
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import (
    MistralRequestValidatorV11,
    ValidationMode,
)
from pydantic import TypeAdapter

Json = dict[str, Any]

# Compatible services add these keys to OpenAI's types. The scripted servers check them
# instead.
ADDED_KEYS = {"reasoning_content", "reasoning", "reasoning_details", "extra_content"}


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def read_whole(value: Any) -> Any:
    """Reads all of `value`, since Pydantic validates an `Iterable` only when read."""
    if isinstance(value, dict):
        return {key: read_whole(field) for key, field in value.items()}
    if isinstance(value, list | Iterator):
        return [read_whole(item) for item in value]
    return value


def without(value: Any, keys: set[str]) -> Any:
    if isinstance(value, dict):
        return {k: without(v, keys) for k, v in value.items() if k not in keys}
    return [without(item, keys) for item in value] if isinstance(value, list) else value


def check_params(kind: Any, body: Json) -> None:
    """Validates `body`, and asserts that validation dropped no key as unknown."""
    assert read_whole(adapter(kind).validate_python(body)) == body, body


def check_mistral_request(body: Json) -> None:
    # Mistral's API takes a list of texts in a thinking chunk, but passes its models a
    # single text.
    for message in body["messages"]:
        chunks = message["content"] if isinstance(message["content"], list) else []
        for chunk in chunks:
            if chunk["type"] == "thinking":
                chunk["thinking"] = "".join(part["text"] for part in chunk["thinking"])
    request: ChatCompletionRequest[Any] = ChatCompletionRequest.model_validate(
        {key: body[key] for key in ["model", "messages", "tools", "max_tokens"]}
    )
    MistralRequestValidatorV11(ValidationMode.serving).validate_request(request)


def check_gemini_request(body: Json) -> None:
    assert set(body) == {"systemInstruction", "contents", "tools", "generationConfig"}
    for content in [body["systemInstruction"], *body["contents"]]:
        # Only in JSON does Pydantic read a file's bytes from base64.
        gemini.Content.model_validate_json(json.dumps(content))
    for tool in body["tools"]:
        gemini.Tool.model_validate(tool)
    gemini.GenerationConfig.model_validate(body["generationConfig"])


def check_transcription_form(fields: Json) -> None:
    """Checks the names of a form's fields. The name of a list ends in `[]`."""
    params = openai.types.audio.transcription_create_params
    known = params.TranscriptionCreateParamsNonStreaming.__annotations__
    assert {name.removesuffix("[]") for name in fields} <= set(known), fields


def check_request(api: str, name: str, body: Json) -> None:
    if api == "transcription":
        check_transcription_form(body)
    elif api == "openai-responses":
        responses = openai.types.responses.response_create_params
        check_params(responses.ResponseCreateParamsStreaming, body)
    elif api == "anthropic":
        messages = anthropic.types.message_create_params
        check_params(messages.MessageCreateParamsStreaming, body)
    elif api == "gemini":
        check_gemini_request(body)
    elif api == "ollama":
        # The SDK wraps each image in an object, which it sends as a bare string.
        for message in body["messages"]:
            message["images"] = [{"value": data} for data in message.get("images", [])]
        ollama._types.ChatRequest.model_validate(body)
    elif name.startswith("magistral"):
        check_mistral_request(body)
    elif name.startswith("openai/"):
        # Groq's SDK takes these two keys as separate arguments.
        params = without(body, {"stream", "stream_options"})
        check_params(
            groq.types.chat.completion_create_params.CompletionCreateParams, params
        )
    else:
        chat = openai.types.chat.completion_create_params
        check_params(chat.CompletionCreateParamsStreaming, without(body, ADDED_KEYS))


def check_event(api: str, name: str, event: Json) -> None:
    if api == "openai-responses":
        adapter(openai.types.responses.ResponseStreamEvent).validate_python(event)
    elif api == "anthropic":
        adapter(anthropic.types.RawMessageStreamEvent).validate_python(event)
    elif api == "gemini":
        gemini.GenerateContentResponse.model_validate(event)
    elif api == "ollama":
        assert "error" in event or ollama.ChatResponse.model_validate(event)
    else:
        openai.types.chat.ChatCompletionChunk.model_validate(as_openais(name, event))


def as_openais(name: str, chunk: Json) -> Json:
    """Removes the known differences between compatible services and OpenAI."""
    chunk = copy.deepcopy(chunk)
    for choice in chunk["choices"]:
        delta = choice["delta"]
        if choice["finish_reason"] == "error":
            choice["finish_reason"] = None
        if name.startswith("magistral") and isinstance(delta.get("content"), list):
            del delta["content"]
        if name.startswith("gemini"):
            for call in delta.get("tool_calls", []):
                call["index"] = 0
    return chunk


def events(stream: str) -> Iterator[Json]:
    for line in stream.splitlines():
        if line.removeprefix("data: ").startswith("{"):
            yield json.loads(line.removeprefix("data: "))


for provider in json.loads(Path("recorded.json").read_text()):
    api, name = provider["api"], provider["name"]
    streamed = [event for stream in provider["streams"] for event in events(stream)]
    print(f"{api} {name}: {len(provider['requests'])} requests, {len(streamed)} events")
    for body in provider["requests"]:
        check_request(api, name, body)
    for event in streamed:
        check_event(api, name, event)
