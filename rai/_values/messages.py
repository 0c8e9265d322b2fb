"""Messages, and the tool calls in them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from . import jsontext
from .jsontext import shorten
from .media import File, Image, Part


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ToolCall:
    """A model's request to run a tool: `ToolCall(id, name, arguments)`.

    Attributes:
        id: Unique in its transcript.
        name: The name that the model gave, which need not be a real tool's.
        raw: The arguments as the model wrote them.
    """

    id: str
    name: str
    raw: str

    def __init__(self, id: str, name: str, arguments: object = None) -> None:
        if not (isinstance(id, str) and isinstance(name, str)):
            raise TypeError("a tool call's id and name must be strings")
        raw = arguments if isinstance(arguments, str) else jsontext.dumps(arguments)
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "raw", "{}" if raw.strip() in ("", "null") else raw)

    @property
    def arguments(self) -> Any:
        """A fresh copy of the parsed arguments, or the raw text when that is not JSON."""
        try:
            return jsontext.loads(self.raw)
        except ValueError:
            return self.raw

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ToolCall):
            return NotImplemented
        same = (self.id, self.name) == (other.id, other.name)
        return same and (self.raw == other.raw or self.arguments == other.arguments)

    def __hash__(self) -> int:
        return hash((self.id, self.name))

    def __repr__(self) -> str:
        return f"<ToolCall {shorten(self.id, 40)!r} {shorten(f'{self.name}({self.raw})')!r}>"


class Native(NamedTuple):
    """What a provider wants back with its own turn, such as signatures. Never modified.

    Attributes:
        origin: The provider and host that wrote it, and the only one that gets it.
        data: JSON in that provider's dialect, or `None`.
        reset: The provider refused the state of earlier turns, so that is no longer sent.
    """

    origin: str
    data: Any = None
    reset: bool = False


@dataclass(frozen=True, repr=False)
class Message:
    """One entry of a transcript. Build one with `user`, `assistant` or `tool`.

    Attributes:
        role: Who wrote it.
        parts: Its text and media, in order.
        tool_calls: The calls that an assistant message asks for.
        tool_call_id: The call that a tool message answers.
        is_error: Whether a tool message reports a failure.
        duration: The seconds that the tool took. It is not saved or compared.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    native: Native | None = field(default=None, hash=False)
    duration: float | None = field(default=None, compare=False)

    @classmethod
    def user(cls, *content: Part | Iterable[Part]) -> Message:
        """A prompt, from strings and media or a list of them."""
        return cls("user", _parts(content))

    @classmethod
    def assistant(cls, text: str = "", tool_calls: Iterable[ToolCall] = ()) -> Message:
        """A model's turn, as for a worked example."""
        return cls("assistant", _parts([text]), tuple(tool_calls))

    @classmethod
    def tool(cls, call: ToolCall | str, *content: Part, is_error: bool = False) -> Message:
        """The result of a call, given as the call or its id."""
        call_id = call if isinstance(call, str) else call.id
        return cls("tool", _parts(content), tool_call_id=call_id, is_error=is_error)

    @property
    def text(self) -> str:
        """Its text parts, one to a line."""
        if len(self.parts) == 1 and isinstance(only := self.parts[0], str):
            return only
        return "\n".join([part for part in self.parts if isinstance(part, str)])

    def has_tool_calls(self) -> bool:
        """Whether it asks for any tool."""
        return bool(self.tool_calls)

    def __repr__(self) -> str:
        media = [repr(part) for part in self.parts if not isinstance(part, str)]
        calls = [repr(shorten(f"{call.name}({call.raw})")) for call in self.tool_calls]
        text = [repr(shorten(self.text, 60))] if self.text else []
        return f"<Message {shorten(' '.join([self.role, *text, *media, *calls]), 120)}>"


def _parts(content: Iterable[object]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for item in content:
        for part in item if isinstance(item, list | tuple) else [item]:
            if not isinstance(part, str | Image | File):
                raise TypeError(
                    f"A message holds strings, rai.Image and rai.File, not {type(part).__name__}."
                )
            if part:
                parts.append(part)
    return tuple(parts)
