"""The sync transport's reply: a urllib3 body, read as its bytes arrive."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from http.client import HTTPException, IncompleteRead
from typing import Any

from urllib3.exceptions import HTTPError

from ._bodies import READ_SIZE, Head
from ._failures import failure
from ._routes import Route

ERRORS = (OSError, ValueError, zlib.error, HTTPException, HTTPError)


class Reply(Head):
    def __init__(self, status: int, headers: Mapping[str, str], raw: Any, route: Route) -> None:
        super().__init__(status, headers.items, headers.get("content-encoding"))
        self._raw, self._route, self._closed = raw, route, False
        connection = getattr(raw, "connection", None)
        self._sock: Any = getattr(connection, "sock", None)
        self._inner: Any = None
        if lent := getattr(connection, "reading", None):
            self._sock, self._inner = lent
        # Reading from http.client halves the cost of a delta. Only our own connections lend it.
        self._receive: Callable[[int], bytes] = (
            self._inner.read1 if self._inner else partial(raw.read1, decode_content=False)
        )

    def read(self) -> bytes:
        try:
            if self._closed:
                raise ConnectionAbortedError
            if self._inflater is None:
                return self._receive(READ_SIZE) or self._finish()
            while not (data := self._inflater.take()):
                if not self._inflater.feed(self._receive(READ_SIZE)):
                    return self._finish()
            return data
        except BaseException as error:
            self.close()
            if not isinstance(error, ERRORS):
                raise
            failed = failure(error, self._route, reading=True)
        raise failed

    def _finish(self) -> bytes:
        if self._inner:
            if self._inner.length:
                raise IncompleteRead(b"")
            self._inner.close()
        self._raw.release_conn()
        return b""

    def set_timeout(self, seconds: float) -> None:
        if self._raw.closed:  # The socket may already serve another request.
            return
        if self._sock is not None:
            self._sock.settimeout(min(seconds, self._sock.gettimeout() or seconds))
        elif getattr(self._raw, "connection", None):
            # A user's session hides a socket that it will not keep, so a timer has to end the wait.
            self._receive = partial(self._receive_within, seconds)

    def _receive_within(self, seconds: float, size: int) -> bytes:
        def interrupt() -> None:
            late.set()
            with suppress(OSError, ValueError, RuntimeError):
                self._raw.shutdown()

        late, timer = threading.Event(), threading.Timer(seconds, interrupt)
        timer.start()
        try:
            return bytes(self._raw.read1(size, decode_content=False))
        finally:
            timer.cancel()
            if late.is_set():
                raise TimeoutError

    def close(self) -> None:
        self._closed = True
        with suppress(*ERRORS):
            if self._inner and self._inner.length == 0:  # All is read, so it can be kept.
                self._finish()
            self._raw.close()
            self._raw.release_conn()
