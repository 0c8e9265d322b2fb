"""Connections without a proxy: httpx's HTTP library, h11, on plain sockets.

An idle socket belongs to no event loop, so it outlives `asyncio.run` and closes at any time. An
asyncio transport can do neither, and holds 256 KiB for each TLS connection.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

import h11

from .._values.http import Request
from ._bodies import READ_SIZE
from ._routes import CONNECT_TIMEOUT, Route, Routes
from ._waiting import Reply, Silence

ERRORS = (OSError, ValueError, h11.ProtocolError)
# Routers forget an idle connection without telling either end.
_MAX_IDLE = 30.0


class ConnectTimeout(TimeoutError):
    """Connecting took too long."""


class _Socket(socket.socket):
    def __del__(self) -> None:
        self.close()


async def send(request: Request, route: Route, routes: Routes, idle: deque[Connection]) -> Reply:
    """POST on the connection in `idle` that was last used, or on a new one."""
    fields = {"host": route.name, **route.headers, **request.headers}
    fields["content-length"] = str(len(request.body))
    head = h11.Request(method="POST", target=route.target, headers=list(fields.items()))
    connection = _reuse(idle) or Connection()
    silence = Silence(request.timeout)

    async def release() -> None:
        if connection.rest():
            idle.append(connection)

    try:
        if connection.sock is None:
            hurry = Silence(min(request.timeout, CONNECT_TIMEOUT), ConnectTimeout)
            try:
                await hurry.limit(connection.open(route, routes.context if route.tls else None))
            finally:
                hurry.stop()
        answer = await connection.exchange(head, request.body, silence)
    except BaseException:
        silence.stop()
        connection.close()
        raise
    raw = answer.headers.raw_items()

    def pairs() -> list[tuple[str, str]]:
        return [(name.decode(), value.decode("latin-1")) for name, value in raw]

    encodings = [value for name, value in raw if name.lower() == b"content-encoding"]
    facts = answer.status_code, pairs, b", ".join(encodings).decode("latin-1")
    return Reply(facts, route, silence, connection.body, release, ERRORS)


def _reuse(idle: deque[Connection]) -> Connection | None:
    with suppress(IndexError):  # Other threads take from it too.
        while idle[0].idle_since < time.monotonic() - _MAX_IDLE:
            idle.popleft().close()
        while not (connection := idle.pop()).is_usable():
            connection.close()
        return connection
    return None


class Connection:
    """One HTTP/1.1 connection."""

    def __init__(self) -> None:
        self.sock: Any = None
        self.idle_since = 0.0
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=100_000)
        self._tls: ssl.SSLObject | None = None
        self._loop = asyncio.get_running_loop()
        self._watching = False
        self._error: Exception | None = None

    async def open(self, route: Route, context: ssl.SSLContext | None) -> None:
        self.sock = await _connect(route.host, route.port)
        if context:
            self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
            self._tls = context.wrap_bio(self._incoming, self._outgoing, False, route.host)
            while True:
                with suppress(ssl.SSLWantReadError):
                    return self._tls.do_handshake()
                await self._loop.sock_sendall(self.sock, self._outgoing.read())
                if not self._incoming.write(await self._arrival()):
                    self._incoming.write_eof()

    async def exchange(self, head: h11.Request, body: bytes, silence: Silence) -> h11.Response:
        self._loop, http = asyncio.get_running_loop(), self._http
        wire = memoryview(http.send(head) + http.send(h11.Data(body)))
        with suppress(ConnectionError):  # A server may refuse and hang up before it has read all.
            for start in range(0, len(wire), READ_SIZE):
                piece: bytes | memoryview = wire[start : start + READ_SIZE]
                if self._tls:
                    self._tls.write(piece)
                    piece = self._outgoing.read()
                await silence.limit(self._loop.sock_sendall(self.sock, piece))
            http.send(h11.EndOfMessage())
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                self._feed(await silence.limit(self._arrival()))
        return event

    async def body(self) -> bytes:
        """All of the body that has arrived. An error waits until the bytes before it are out."""
        http, pieces = self._http, []
        while self._error is None:
            try:
                event = http.next_event()
            except h11.ProtocolError as error:
                self._error = error
                break
            if type(event) is h11.Data:
                pieces.append(event.data)
            elif pieces or http.their_state is not h11.SEND_BODY:
                return b"".join(pieces)
            else:
                self._feed(await self._arrival())
        if pieces:
            return b"".join(pieces)
        raise self._error

    def _feed(self, data: bytes) -> None:
        if not (self._tls and data):
            return self._http.receive_data(data)
        self._incoming.write(data)
        # OpenSSL decrypts one record of at most 16 KiB at a time.
        with suppress(ssl.SSLWantReadError):
            while data and self._incoming.pending:
                self._http.receive_data(data := self._tls.read(16384))

    def _arrival(self) -> asyncio.Future[bytes]:
        if not self._watching:
            try:
                # `sock_recv` would register and unregister the socket for every delta.
                self._loop.add_reader(self.sock.fileno(), self._on_readable)
            except NotImplementedError:  # The default loop on Windows.
                return asyncio.ensure_future(self._loop.sock_recv(self.sock, READ_SIZE))
            self._watching = True
        self._waiter: asyncio.Future[bytes] = self._loop.create_future()
        return self._waiter

    def _on_readable(self) -> None:
        if self._waiter.done():  # Nobody reads, so the kernel holds the server back.
            return self._unwatch()
        try:
            self._waiter.set_result(self.sock.recv(READ_SIZE))
        except BlockingIOError:
            pass
        except OSError as error:
            self._waiter.set_exception(error)

    def _unwatch(self) -> None:
        if self._watching:
            self._watching = False
            self._loop.remove_reader(self.sock.fileno())

    def rest(self) -> bool:
        """Get ready for another request, or close and return False."""
        http = self._http
        if not (http.our_state is http.their_state is h11.DONE) or any(http.trailing_data):
            self.close()
            return False
        self._unwatch()
        http.start_next_cycle()
        self.idle_since = time.monotonic()
        return True

    def is_usable(self) -> bool:
        # Windows ties a socket to the first loop that used it.
        if sys.platform == "win32" and self._loop is not asyncio.get_running_loop():
            return False
        try:
            self.sock.recv(1)  # Whatever an idle server sends is a goodbye.
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        if self.sock:
            if self._watching and not self._waiter.done() and not self._loop.is_closed():
                self._waiter.set_exception(ConnectionAbortedError())
            self._unwatch()
            self.sock.close()


async def _connect(host: str, port: int) -> _Socket:
    """Race the host's addresses, each a moment after the last, so that a dead one costs little."""
    loop = asyncio.get_running_loop()
    try:
        found = socket.getaddrinfo(
            host.encode(), port, 0, socket.SOCK_STREAM, 0, socket.AI_NUMERICHOST
        )
    except socket.gaierror:
        found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    if len(found) == 1:
        return await _dial(found[0])
    found[1:] = sorted(found[1:], key=lambda address: address[0] == found[0][0])
    racing: set[asyncio.Task[_Socket]] = set()
    try:
        while True:
            if found:
                racing.add(task := loop.create_task(_dial(found.pop(0))))
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
            done, racing = await asyncio.wait(racing, timeout=0.25, return_when="FIRST_COMPLETED")
            for task in sorted(done, key=lambda task: bool(task.exception())):
                if not (task.exception() and (found or racing)):
                    return task.result()
    finally:
        for task in racing:
            task.cancel()


async def _dial(address: tuple[Any, ...]) -> _Socket:
    sock = _Socket(*address[:3])
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(sock, address[4])
    except BaseException:
        sock.close()
        raise
    return sock
