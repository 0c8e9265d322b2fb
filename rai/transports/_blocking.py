"""The sync transport's reply: a urllib3 body, read as its bytes arrive."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from typing import Any

from urllib3.exceptions import HTTPError

from ._bodies import READ_SIZE, Inflater, lower_case
from ._failures import failure
from ._routes import Route

ERRORS = (OSError, ValueError, zlib.error, HTTPException, HTTPError)


class Reply:
    def __init__(
        self, status: int, headers: Iterable[tuple[str, str]], raw: Any, route: Route
    ) -> None:
        self.status, self.headers = status, lower_case(headers)
        self._raw = raw
        self._route, self._closed = route, False
        self._inflater = Inflater.of(self.headers)
        self._receive: Callable[[int], bytes] = partial(self._raw.read1, decode_content=False)
        connection = getattr(self._raw, "connection", None)
        self._sock = getattr(connection, "sock", None)
        if reading := getattr(connection, "reading", None):
            self._sock, inner = reading
            if inner.chunked:  # Half the cost for each delta, without urllib3's wrapping.
                self._receive = inner.read1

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
            self._raw.close()
            self._raw.release_conn()
