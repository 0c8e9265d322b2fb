"""The file of a recording: `Recorder` writes it, and `Player` answers requests from it."""

from __future__ import annotations

import difflib
import json
import os
import re
import threading
from collections import deque
from pathlib import Path
from typing import NamedTuple

from .._values.effects import Head
from .._values.errors import SetupError, TransportError
from .._values.http import Request, public_url
from .._values.jsontext import Json, loads
from ._secrets import MARK, Secrets

VERSION = 1
MAX_DIFF_LINES = 60

_KEPT_HEADERS = re.compile(r"content-type|retry-after(-ms)?|x-should-retry|.*request-id")
_END_OF_EVENT = re.compile(r"(?<=\n\n)|(?<=\n\r\n)")


class SavedReply(NamedTuple):
    status: int
    headers: dict[str, str]
    chunks: list[bytes]


class Recorder:
    """Writes the whole file anew after each exchange. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._exchanges: list[str] = []

    def add(self, request: Request, head: Head, body: bytes) -> None:
        secrets = Secrets(request)
        headers = {
            name: text for name, text in head.headers.items() if _KEPT_HEADERS.fullmatch(name)
        }
        reply = {"status": head.status, "headers": secrets.hide(headers), **_body(body, secrets)}
        exchange = {"request": secrets.hide(_identity(request)), "reply": reply}
        with self._lock:
            self._exchanges.append(json.dumps(exchange, indent=2, ensure_ascii=False))
            self._write()

    def _write(self) -> None:
        exchanges = ",\n".join(self._exchanges)
        text = f'{{"rai_recording": {VERSION}, "exchanges": [\n{exchanges}\n]}}\n'
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f".{self._path.name}.{os.getpid()}.{id(self)}")
        draft.write_bytes(text.encode("utf-8", "backslashreplace"))  # Escapes a lone surrogate.
        draft.replace(self._path)


class Player:
    """Gives each saved reply once, to the request that it answered. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        # The replies not yet given, by the canonical text of their request.
        self._replies: dict[str, deque[SavedReply]] = {}
        try:
            self._load()
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            why = f"{type(error).__name__}: {error}"
            raise SetupError(f"Cannot replay {path} ({why}). record=True makes it anew.") from None

    def _load(self) -> None:
        saved = json.loads(self._path.read_bytes())
        version = saved["rai_recording"]
        if version != VERSION:
            raise ValueError(f"it has format {version!r}, which needs a newer release of rai")
        for exchange in saved["exchanges"]:
            replies = self._replies.setdefault(_canonical(exchange["request"]), deque())
            replies.append(_saved_reply(exchange["reply"]))

    def take(self, request: Request) -> SavedReply:
        sent = _canonical(_identity(request))
        with self._lock:
            matches = self._matches(sent)
            for recorded in matches:
                if self._replies[recorded]:
                    return self._replies[recorded].popleft()
            unused = [recorded for recorded, replies in self._replies.items() if replies]
        if unused and not matches:
            detail = _difference(unused, sent)
        else:
            detail = "Its replies to this request are used up."
        raise TransportError(
            f"The request is not in {self._path}. If it is right, record again with record=True."
            f"\n{detail}",
            retryable=False,
        )

    def _matches(self, sent: str) -> list[str]:
        if sent in self._replies:
            return [sent]
        return [recorded for recorded in self._replies if _fits_redacted(recorded, sent)]


def _identity(request: Request) -> Json:
    """What is kept of a request, and so what it is matched on."""
    return {"url": public_url(request.url), "body": json.loads(request.body)}


def _canonical(identity: Json) -> str:
    return json.dumps(identity, indent=1, sort_keys=True, ensure_ascii=False)


def _body(data: bytes, secrets: Secrets) -> Json:
    """A reply's body as the file holds it: as JSON if it is that, or else a piece to an event."""
    text = data.decode("utf-8-sig", "replace")
    try:
        return {"json": secrets.hide(loads(text))}
    except ValueError:
        pieces = _END_OF_EVENT.split(secrets.hide_in_stream(text))
        return {"text": [piece for piece in pieces if piece]}


def _saved_reply(reply: Json) -> SavedReply:
    pieces = reply["text"] if "text" in reply else [json.dumps(reply["json"])]
    chunks = [bytes(piece, "utf-8") for piece in pieces if piece]
    return SavedReply(int(reply["status"]), dict(reply["headers"]), chunks)


def _fits_redacted(recorded: str, sent: str) -> bool:
    """The mark matches any word, since a key may be as ordinary a word as "ollama"."""
    if MARK not in recorded:
        return False
    pattern = r"\S+?".join(re.escape(piece) for piece in recorded.split(MARK))
    return re.fullmatch(pattern, sent) is not None


def _difference(unused: list[str], sent: str) -> str:
    """How a request differs from the recorded one that is most like it."""
    sent_lines = set(sent.split("\n"))
    nearest = min(unused, key=lambda recorded: len(sent_lines ^ set(recorded.split("\n"))))
    diff = difflib.unified_diff(_wrapped(nearest), _wrapped(sent), "recorded", "sent", lineterm="")
    return "\n".join(list(diff)[:MAX_DIFF_LINES])


def _wrapped(text: str) -> list[str]:
    """Lines, with long ones cut in pieces so that a change deep in a prompt shows."""
    return re.findall(r".{1,160}", text)
