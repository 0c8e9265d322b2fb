"""A run shown as it happens: redrawn in a notebook cell, or printed to a terminal."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from .._engine.run import Run
from .._values.display import MAX_TEXT, conversation
from .._values.events import Event, Retrying, TextDelta, ToolFinished, ToolStarted, TurnFinished
from .._values.jsontext import shorten
from .._values.messages import Message


@contextmanager
def showing(run: Run) -> Iterator[Callable[[Event], None]]:
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    yield from _cell(run, shell) if hasattr(shell, "kernel") else [_print]


def _print(event: Event) -> None:
    text = event.text if isinstance(event, TextDelta) else ""
    if isinstance(event, ToolStarted | ToolFinished):
        line = f"> {event.call.name} {event.call.raw}"
        if isinstance(event, ToolFinished):
            line = f"< {event.call.name}{' failed' * event.is_error}: {event.result}"
        text = shorten(" ".join(line[:1000].split()), 200) + "\n"
    elif isinstance(event, Retrying) or (isinstance(event, TurnFinished) and event.text):
        text = f"\n(retrying after {event.error})\n" if isinstance(event, Retrying) else "\n"
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "", text)
    code = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(code, "replace").decode(code), end="", flush=True)


def _cell(run: Run, shell: Any) -> Iterator[Callable[[Event], None]]:
    HTML, display = (notebook := sys.modules["IPython.display"]).HTML, notebook.display
    text, due, running = "", 0.0, dict[str | None, bool]()
    handle = display(HTML(conversation(run.transcript().last(1), "running…")), display_id=True)

    def show(event: Event) -> None:
        nonlocal text, due
        if isinstance(event, ToolStarted | ToolFinished):
            running[event.call.id] = isinstance(event, ToolStarted)
        # Deltas are drawn ten times a second. Any other event may be the last for a long while.
        text, due = (text, due) if type(event).__name__.endswith("Delta") else ("", 0.0)
        text = (text + event.text)[-MAX_TEXT:] if isinstance(event, TextDelta) else text
        if monotonic() >= due:
            past = [m for m in run.transcript().last(1) if not running.get(m.tool_call_id)]
            handle.update(HTML(conversation([*past, Message.assistant(text)], "running…")))
            due = monotonic() + 0.1

    def give_way(cell: Any) -> None:
        shell.events.unregister("post_run_cell", give_way)
        if run.result and getattr(cell, "result", None) is run.result:  # It is displayed again.
            handle.update({"text/plain": ""}, raw=True)

    try:
        yield show
    finally:
        handle.update(run.result or HTML(conversation(run.transcript().last(1), "stopped")))
        shell.events.register("post_run_cell", give_way)
