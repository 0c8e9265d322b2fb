"""HTML for notebooks. Styles are inline and translucent, to suit any theme and any sanitizer."""

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .jsontext import dumps, shorten, well_formed
from .messages import Message, ToolCall

MAX_TEXT, MAX_PAGE = 20_000, 200_000
_CODE, _DIM = "font-family:Menlo,Consolas,monospace;font-size:.92em", "opacity:.7;font-size:.9em"
_NAME, _ASIDE = f"{_CODE};font-weight:600", f"{_DIM};float:right;margin-left:1em"
_BOX = "margin:6px 0;padding:5px 10px;border-radius:4px;background:#8882;border-left:3px solid "
_BLUE, _GREEN, _GREY, _RED = "#4c8dda", "#3a9d62", "#888", "#e5484d"


def _tag(style: str, inner: str, name: str = "div") -> str:
    return f'<{name} style="{style}">{inner}</{name}>'


def _text(text: str, style: str = "", fold: int = 200) -> str:
    """The only way in for text. Past `fold` characters, or as many short lines, it is folded."""
    inner = html.escape(well_formed(shorten(text, MAX_TEXT)))
    if len(text) <= fold and text.count("\n") <= fold // 60:
        return _tag(style, inner, "span")
    start = _text(f"{shorten(' '.join(text[:200].split()), 48)} ({len(text):,} characters)", style)
    whole = _tag(f"max-height:24em;overflow:auto;{style}", inner)
    return f"<details>{_tag('cursor:pointer;display:list-item', start, 'summary')}{whole}</details>"


def page(rows: Iterable[str], footer: str = "", step: int = 1) -> str:
    """As many rows as fit. With a `step` of -1 they come last first, so the latest stay."""
    kept, size = [], 0
    for row in rows:
        kept.append(row if (size := size + len(row)) < MAX_PAGE else "… too long to show in full")
        if size >= MAX_PAGE:
            break
    body = "".join(kept[::step]) + _tag(_DIM, _text(footer))
    style = "max-width:56em;line-height:1.45;white-space:pre-wrap;overflow-wrap:anywhere"
    # Without these classes, Jupyter reads what lies between two dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'


def conversation(messages: Sequence[Message], footer: str) -> str:
    return page(_rows(messages), footer, -1)


def _rows(messages: Sequence[Message]) -> Iterator[str]:
    results: dict[str | None, tuple[Message, str]] = {}
    for message in reversed(messages):
        yield from (_call(call, *results.pop(call.id, ())) for call in message.tool_calls[::-1])
        text = "\n".join([part if isinstance(part, str) else repr(part) for part in message.parts])
        if message.role == "tool":
            results[message.tool_call_id] = message, text
        elif message.role == "user":
            yield _tag(_BOX + _BLUE, _text(text, fold=600))
        elif text:
            yield _tag("margin:8px 0", _text(text, fold=MAX_TEXT))
    # A slice of a transcript may begin with results.
    yield from (_call(ToolCall("", "result", "…"), *result) for result in results.values())


def _call(call: ToolCall, result: Message | None = None, text: str = "") -> str:
    head = _tag("", f"{_text(call.name, _NAME)}  {_text(call.raw, _CODE)}")
    if result is None:
        return _tag(_BOX + _GREY, _tag(_ASIDE, "no result yet") + head)
    took = _tag(_ASIDE, "" if result.duration is None else f"{result.duration * 1000:,.1f} ms")
    colour, mark = (_RED, "error  ") if result.is_error else (_GREEN, "")
    return _tag(_BOX + colour, took + head + _tag(f"color:{_RED}", mark, "b") + _text(text, _CODE))


def tool_row(tool: Any) -> str:
    body = _tag(_ASIDE, "needs approval" if tool.approval else "") + _text(tool.name, _NAME)
    body += _tag("", _text(tool.description, fold=600))
    for key, spec in tool.schema.get("properties", {}).items():
        facts = dict(spec) if isinstance(spec, dict) else {}
        about, words = str(facts.pop("description", "")), [str(facts.pop("type", ""))]
        words += [f"{word} {dumps(value)}" for word, value in facts.items()]
        words += [] if key in tool.schema.get("required", ()) else ["optional"]
        kind = _text(", ".join(filter(None, words)), _DIM)
        body += _tag("margin-left:1em", f"{_text(key, _CODE)}  {kind}  {_text(about)}")
    return _tag(_BOX + _GREY, body)
