"""The saved form of a transcript. docs/transcripts.md describes it.

What a release has written must open in every later one: to change the form, raise `VERSION`
and migrate the older documents in `load`.
"""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterable
from typing import Any

from .errors import UnreadableTranscript
from .jsontext import Json, check_depth, decoder, dumps_ascii
from .media import File, Image, Part
from .messages import Message, Native, ToolCall

FORMAT = "rai.transcript"
VERSION = 1
_MEDIA: dict[str, type[Image | File]] = {"image": Image, "file": File}


def dump(messages: Iterable[Message]) -> str:
    # Checkpoints save the same messages again and again, so each keeps its text.
    texts = [vars(m).get("_saved") or vars(m).setdefault("_saved", _dump(m)) for m in messages]
    return f'{{"format":"{FORMAT}","version":{VERSION},"messages":[{",".join(texts)}]}}'


def _dump(message: Message) -> str:
    entry: Json = {"role": message.role, "content": [_dump_part(part) for part in message.parts]}
    if message.tool_calls:
        entry["tool_calls"] = [
            {"id": call.id, "name": call.name, "arguments": call.raw} for call in message.tool_calls
        ]
    if message.role == "tool":
        entry |= {"tool_call_id": message.tool_call_id, "is_error": message.is_error}
    if native := message.native:
        entry["native"] = {"origin": native.origin, "data": native.data, "reset": native.reset}
    return dumps_ascii(entry)


def _dump_part(part: Part) -> str | Json:
    if isinstance(part, str):
        return part
    kind = "image" if isinstance(part, Image) else "file"
    return {"type": kind, "media_type": part.media_type, "name": part.name, "data": part.base64()}


def load(text: str | bytes | Json) -> list[Message]:
    if isinstance(text, dict):  # As a database's JSON column gives it back.
        text = json.dumps(text, default=repr)
    if isinstance(text, str) and text.startswith("<Transcript "):
        raise UnreadableTranscript(
            "This is a transcript's repr. Save transcript.to_json() instead."
        )
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise UnreadableTranscript(
            f"from_json takes the text that to_json() gave, not {type(text).__name__}."
        )
    try:
        document = json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else bytes(text),
            parse_float=decoder.parse_float,
            parse_constant=decoder.parse_constant,
        )
    except (ValueError, RecursionError) as error:
        raise UnreadableTranscript(f"The transcript is not whole, valid JSON: {error}.") from None
    if isinstance(document, str) and FORMAT in document:
        raise UnreadableTranscript("The transcript was encoded as JSON twice. Decode it once.")
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UnreadableTranscript(f'This is not a transcript: it lacks "format": "{FORMAT}".')
    where = "its header"
    try:
        if (version := _field(document, "version", int)) != VERSION:
            cause = "a newer rai wrote it, so upgrade" if version > VERSION else "it is damaged"
            raise UnreadableTranscript(
                f"The transcript has format version {version}, and this release reads "
                f"{VERSION}: {cause}."
            )
        messages = []
        for number, entry in enumerate(_field(document, "messages", list), 1):
            where = f"message {number}"
            messages.append(_load(entry))
    except UnreadableTranscript:
        raise
    except ValueError as error:
        raise UnreadableTranscript(f"The transcript is damaged in {where}: {error}.") from None
    return messages


def _field(entry: object, name: str, kind: type) -> Any:
    if not isinstance(entry, dict):
        raise ValueError(f"there is a {type(entry).__name__} where an object should be")
    if type(value := entry.get(name)) is not kind:
        raise ValueError(f'"{name}" is missing or is not of type {kind.__name__}')
    return value


def _load(entry: Json) -> Message:
    role = _field(entry, "role", str)
    parts = tuple([_load_part(part) for part in _field(entry, "content", list)])
    if role not in _FIELDS:
        raise ValueError(f"the role {role[:40]!r} is unknown")
    if unknown := entry.keys() - _FIELDS[role]:
        raise ValueError(f"a {role} message has no field {min(unknown)[:40]!r}")
    if role == "tool":
        call_id, failed = _field(entry, "tool_call_id", str), _field(entry, "is_error", bool)
        return Message(role, parts, tool_call_id=call_id, is_error=failed)
    calls = [
        ToolCall(_field(call, "id", str), _field(call, "name", str), _field(call, "arguments", str))
        for call in (_field(entry, "tool_calls", list) if "tool_calls" in entry else ())
    ]
    native = None
    if state := "native" in entry and _field(entry, "native", dict):
        native = Native(
            _field(state, "origin", str), state.get("data"), _field(state, "reset", bool)
        )
        check_depth(native.data)
    return Message(role, parts, tuple(calls), native=native)


_FIELDS = {
    "user": {"role", "content"},
    "assistant": {"role", "content", "tool_calls", "native"},
    "tool": {"role", "content", "tool_call_id", "is_error"},
}


def _load_part(part: object) -> Part:
    if isinstance(part, str):
        return part
    if (kind := _field(part, "type", str)) not in _MEDIA:
        raise ValueError(f"the content type {kind[:40]!r} is unknown")
    data = b64decode(_field(part, "data", str), validate=True)
    return _MEDIA[kind](data, _field(part, "media_type", str), _field(part, "name", str))
