"""Transports that record real exchanges to a file, or replay them from it."""

import difflib
import json
import os
import re
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .. import SetupError, TransportError, transports
from .._values.http import Request, public_url, redact
from .._values.jsontext import Json, loads

_KEPT = r"content-type|retry-after(-ms)?|x-should-retry|.*request-id"
_text = partial(json.dumps, indent=1, sort_keys=True, ensure_ascii=False)


class _Base:
    def __init__(self, path: str | Path, *, record: bool = False, transport: Any = None) -> None:
        self._path, self._real = Path(path).expanduser().resolve(), transport
        self.needs_key, self._lock, self._written = record, threading.Lock(), list[str]()
        self._unused: dict[str, list[Any]] = {}
        try:
            saved = {} if record else json.loads(self._path.read_bytes())
            if saved and (version := saved["rai_recording"]) != 1:
                raise ValueError(f"it has format {version!r}, which needs a newer release of rai")
            for one in () if record else saved["exchanges"]:
                self._unused.setdefault(_text(one["request"]), []).append(_played(one["reply"]))
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            why = f"{type(error).__name__}: {error}"
            raise SetupError(f"Cannot replay {path} ({why}). record=True makes it anew.") from None

    def _replay(self, request: Request) -> Any:
        asked = _text(_asked(request))
        # What was taken for a key, such as the "ollama" that people pass as one, matches any word.
        for text in () if asked in self._unused else [t for t in self._unused if "[redacted]" in t]:
            if re.fullmatch(r"\S+?".join(map(re.escape, text.split("[redacted]"))), asked):
                asked = text
        with self._lock:
            if self._unused.get(asked):
                return self._unused[asked].pop(0)
            left = [text.split("\n") for text, replies in self._unused.items() if replies]
        why, mine = "Its replies to this request are used up.", asked.split("\n")
        if left and asked not in self._unused:
            nearest = min(left, key=lambda lines: len({*lines} ^ {*mine}))
            # Long lines are cut in pieces, so that a change deep in a prompt shows.
            old, new = (re.findall(r".{1,160}", "\n".join(lines)) for lines in (nearest, mine))
            why = "\n".join([*difflib.unified_diff(old, new, "recorded", "sent", lineterm="")][:60])
        fix = f"The request is not in {self._path}. If it is right, record again with record=True."
        raise TransportError(f"{fix}\n{why}", retryable=False)

    def _save(self, request: Request, head: Any, data: bytes) -> None:
        text = data.decode("utf-8", "replace")
        body: Json = {"text": [*filter(None, re.split(r"(?<=\n\n)|(?<=\n\r\n)", text))]}
        with suppress(ValueError):
            body = {"json": loads(text)}
        kept = {name: value for name, value in head.headers.items() if re.fullmatch(_KEPT, name)}
        one = {"request": _asked(request), "reply": {"status": head.status, "headers": kept} | body}
        with self._lock:
            self._written.append(redact(json.dumps(one, indent=2, ensure_ascii=False), request))
            whole = '{"rai_recording": 1, "exchanges": [\n' + ",\n".join(self._written) + "\n]}\n"
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_name(f".{self._path.name}.{os.getpid()}.{id(self)}")
            draft.write_bytes(whole.encode("utf-8", "backslashreplace"))
            draft.replace(self._path)


class Recording(_Base):
    """Replays the file at `path`. With `record`, sends through `transport` and writes it anew."""

    def send(self, request: Request) -> Any:
        if not self.needs_key:
            return self._replay(request)
        self._real = self._real or transports.RequestsTransport()
        return _Tap(self._real.send(request), partial(self._save, request))


class AsyncRecording(_Base):
    """The twin of `Recording` for an `AsyncClient`. Each replays the other's files."""

    async def send(self, request: Request) -> Any:
        if not self.needs_key:
            return _AsyncTap(self._replay(request), None)
        self._real = self._real or transports.HttpxTransport()
        return _AsyncTap(await self._real.send(request), partial(self._save, request))


class _Tap:
    """A reply that is saved, as far as it was read, when it is closed. A replay has no `save`."""

    def __init__(self, reply: Any, save: Any) -> None:
        self.reply, self.save, self.chunks = reply, save, list[bytes]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.reply, name)

    def read(self) -> Any:
        self.chunks.append(self.reply.read())
        return self.chunks[-1]

    def close(self) -> None:
        self.reply.close()
        self.keep()

    def keep(self) -> None:
        save, self.save = self.save, None
        if save:
            save(self.reply, b"".join(self.chunks))


class _AsyncTap(_Tap):
    async def read(self) -> bytes:
        self.chunks.append(await self.reply.read() if self.save else self.reply.read())
        return self.chunks[-1]

    async def aclose(self) -> None:
        if self.save:
            await self.reply.aclose()
        self.keep()


def _asked(request: Request) -> Json:
    return {"url": public_url(request.url), "body": json.loads(request.body)}


def _played(saved: Json) -> Any:
    pieces = saved["text"] if "text" in saved else [json.dumps(saved["json"])]
    read = partial(next, iter([str.encode(piece) for piece in pieces if piece]), b"")
    head = {"status": int(saved["status"]), "headers": {**saved["headers"]}}
    return SimpleNamespace(**head, read=read, close=lambda: None)
