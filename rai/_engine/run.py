"""The state of a run, kept outside the generators that advance it.

Every change is one atomic operation on a list or a dict, so the transcript is truthful wherever
an interrupt lands. A call is answered `outcome_unknown` before it starts, and its real result
replaces that.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from .._models.retries import Pace
from .._values.effects import Call, Steps
from .._values.errors import Error, Paused, SetupError
from .._values.jsontext import dumps, shorten
from .._values.media import File, Image, Part
from .._values.messages import Message, ToolCall
from .._values.transcript import Transcript
from .._values.usage import NO_USAGE, Usage
from .options import Settings

Prompt = Part | Message | Sequence[Part | Message]


def failure(call: ToolCall, kind: str, message: str, **more: object) -> Message:
    """The answer to a call that has no result."""
    error = {"type": kind, "tool": call.name, "message": message, **more}
    return Message("tool", (dumps({"error": error}),), tool_call_id=call.id, is_error=True)


class Run:
    """One call of a client.

    Attributes:
        answers: The results so far of the last message's calls, by id.
        round: The rounds of calls asked for since the last user message.
        active: Whether it may still change.
        result: What the call returns, once it has that.
        error: What ended it otherwise.
    """

    until: float | None = None
    pace: Pace | None = None
    result: Any = None
    error: BaseException | None = None
    active = True
    round = 0

    def __init__(self, settings: Settings, history: Iterable[Message] | Run = ()) -> None:
        self.settings = settings
        self.messages: list[Message] = []
        self.answers: dict[str, Message] = {}
        self.spent: list[Usage] = []
        self.memo: dict[Any, Any] = {}
        self._ids: set[str] = set()
        self._open: set[str] = set()
        if isinstance(history, Run):  # Its messages are checked already.
            self.messages, self.answers = history.messages.copy(), history.answers.copy()
            self._ids, self._open = history._ids.copy(), {call.id for call in self.calls}
            self.round = history.round
            # What the model has encoded still holds, unless an interrupt caught it half done.
            self.memo = {} if history.error else history.memo
            return
        if isinstance(history, str | bytes | Mapping) or not isinstance(history, Iterable):
            raise SetupError(
                f"A transcript is needed, not {type(history).__name__}: pass error.messages, "
                "response.messages or rai.Transcript.from_json(saved). A prompt goes to generate()."
            )
        self._load(history)

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return self.messages[-1].tool_calls if self.messages else ()

    def waiting(self) -> list[ToolCall]:
        return [call for call in self.calls if call.id not in self.answers]

    def transcript(self, answers: Mapping[str, Message] | None = None) -> Transcript:
        """A snapshot: as things stand, or as they would with these `answers`."""
        return Transcript(self.messages + self._in_order(answers or self.answers))

    def _in_order(self, answers: Mapping[str, Message]) -> list[Message]:
        return [answers[call.id] for call in self.calls if call.id in answers]

    def prompt(self, prompt: Prompt) -> None:
        """Add what the caller asks. It can never make a tool run."""
        items: Sequence[Any] = prompt if isinstance(prompt, list | tuple | Transcript) else [prompt]
        if all(isinstance(item, str | Image | File) for item in items):
            items = [Message.user(items)]
        self._load(items)
        if waiting := self.waiting():
            raise SetupError(
                f"The messages end with an unanswered call to {waiting[0].name!r}. "
                "Only resume() runs calls from a transcript."
            )
        if self.messages[-1].role == "assistant" and not self.calls:
            raise SetupError("The messages end with an answer. Add rai.Message.user(...) to them.")

    def _load(self, messages: Iterable[object]) -> None:
        for number, message in enumerate(messages, 1):
            if not isinstance(message, Message):
                raise SetupError(
                    "A prompt is a string, a list of strings and media, or a list of rai.Message "
                    f"such as rai.Message.user(text); item {number} of this one is "
                    f"{type(message).__name__}: {shorten(repr(message), 40)}."
                )
            if flaw := self._flaw(message):
                raise SetupError(f"Message {number} {flaw}.")
            if message.role == "tool":
                self.answers[message.tool_call_id or ""] = message
            else:
                self.settle()
                self._append(message)

    def _flaw(self, message: Message) -> str | None:
        if message.role == "tool":
            if message.tool_call_id in self.answers or message.tool_call_id not in self._open:
                return f"answers {message.tool_call_id!r}, but no such call is waiting"
        elif waiting := self.waiting():
            return (
                f"comes before the call {waiting[0].id!r} has a result. Resume the transcript "
                "first, or answer the call with rai.Message.tool(call, text)"
            )
        elif message.role == "user":
            if not any(not isinstance(part, str) or part.strip() for part in message.parts):
                return "is an empty prompt"
        elif message.role != "assistant":
            return f"has the role {message.role!r}. A system prompt goes in instructions="
        elif len({c.id for c in message.tool_calls if c.id} - self._ids) < len(message.tool_calls):
            return "has a call whose id is empty or is not unique in the transcript"
        return None

    def _append(self, message: Message) -> None:
        self._open = {call.id for call in message.tool_calls}
        self._ids |= self._open
        self.round = 0 if message.role == "user" else self.round + bool(message.tool_calls)
        self.messages.append(message)

    def accept(self, reply: Message) -> Message:
        """Add a model's reply, giving a new id to each call whose own is missing or taken."""
        calls = tuple(map(self._unique, reply.tool_calls))
        if calls != reply.tool_calls:
            reply = replace(reply, tool_calls=calls)
        self._append(reply)
        return reply

    def _unique(self, call: ToolCall) -> ToolCall:
        number = len(self._ids)
        while not call.id or call.id in self._ids:
            number += 1
            call = ToolCall(f"call{number:05}", call.name, call.raw)
        self._ids.add(call.id)
        return call

    def settle(self) -> None:
        """Close a round whose calls all have their answers."""
        self.messages.extend(self._in_order(self.answers))
        self.answers = {}

    def give_up(self, why: str) -> None:
        """Answer every waiting call as not run."""
        self.answers |= {call.id: failure(call, "not_run", why) for call in self.waiting()}

    def save(self, answers: Mapping[str, Message] | None = None) -> Steps[None]:
        if self.settings.checkpoint:
            yield Call(self.settings.checkpoint, (self.transcript(answers),))

    def attach(self, error: Error) -> Error:
        error.messages, error.usage = self.transcript(), sum(self.spent, NO_USAGE)
        return error

    def end(self, error: BaseException | None) -> None:
        """Called by a driver, once it has stopped stepping. It may raise in place of `error`."""
        self.error = error
        if not isinstance(error, Error):
            if error is not None and self.result is None:
                self.give_up("The run was interrupted before this call started.")
        elif "messages" not in vars(error):
            self.attach(error)
        else:
            # It comes from a run inside a tool or hook. Our caller would resume the wrong one.
            nested = Error(f"A run inside this one paused: {error}")
            self.error = self.attach(nested if isinstance(error, Paused) else copy(error))
            raise self.error from error
        self.active = False
