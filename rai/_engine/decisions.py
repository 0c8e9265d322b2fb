"""Approvals, denials and results from outside, for the calls that a transcript leaves waiting."""

from __future__ import annotations

from collections.abc import Mapping

from .._tools import Unencodable, encode_result
from .._values.errors import SetupError
from .._values.jsontext import shorten
from .._values.messages import Message
from .run import Run, failure


class Decisions:
    """What the caller of `resume` says of the calls that wait."""

    def __init__(
        self, run: Run, approve: Mapping[str, object] | None, results: Mapping[str, object] | None
    ) -> None:
        waiting = {call.id: call for call in run.waiting()}
        for name, given in (("approve", approve), ("results", results)):
            if not isinstance(given, Mapping | None):
                raise SetupError(f"{name}= takes a dict whose keys are the ids of waiting calls.")
            if unknown := [key for key in given or () if key not in waiting]:
                raise SetupError(
                    f"{name}= names {shorten(repr(unknown[0]))}, which is not the id of a waiting "
                    f"call. The calls that wait are: {', '.join(map(repr, waiting)) or 'none'}."
                )
        self.approved = {key for key, verdict in (approve or {}).items() if verdict is True}
        self.answers: dict[str, Message] = {}
        for key, verdict in (approve or {}).items():
            if verdict is not True:
                reason = f" Reason: {verdict}" if isinstance(verdict, str) and verdict else ""
                message = f"The call was denied and did not run.{reason}"
                self.answers[key] = failure(waiting[key], "denied", message)
        for key, value in (results or {}).items():
            if key in self.answers:
                raise SetupError(f"The call {key!r} is both denied and given a result.")
            try:
                parts = encode_result(value, run.settings.max_result_chars)
            except Unencodable as error:
                raise SetupError(f"results[{key!r}] cannot be sent: {error}") from None
            self.answers[key] = Message("tool", parts, tool_call_id=key)

    def check_tools(self, run: Run) -> None:
        """Refuse to spend waiting calls on "no such tool" because `tools=` was forgotten."""
        tools = run.settings.tools.current()
        for call in run.waiting():
            wanted = call.id in self.approved or not tools
            if wanted and call.name not in tools and call.id not in self.answers:
                raise SetupError(
                    f"A call to {shorten(call.name)!r} waits, but there is no such tool here. "
                    "Options are not in a transcript: give tools= again, or deny the call."
                )
