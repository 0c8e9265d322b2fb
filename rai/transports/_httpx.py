"""The default async transport. httpx itself is imported only for a proxy, a client or a mock."""

from __future__ import annotations

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Awaitable
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from .._values.http import Request
from . import _direct
from ._bodies import lower_case
from ._failures import failure
from ._loops import PerLoop
from ._mocks import is_replaced
from ._routes import CONNECT_TIMEOUT, Route, Routes
from ._waiting import Reply, Silence

if TYPE_CHECKING:
    import httpx


class HttpxTransport:
    """Sends on asyncio. Works from any number of event loops, at once or one after another.

    Args:
        client: Its transports, headers, auth, hooks, proxy and TLS settings are used. It is never
            changed or closed.
    """

    def __init__(self, client: httpx.AsyncClient | None = None) -> None:
        self._client = client
        self._routes = Routes()
        self._clients = PerLoop()
        # By process, so that a forked child never uses its parent's sockets.
        self._idle: dict[tuple[int, str], deque[_direct.Connection]] = defaultdict(deque)

    async def send(self, request: Request) -> Reply:
        """POST once and return at the reply's headers, or raise `TransportError`."""
        route = self._routes[request.url]
        if self._client is not None or route.proxy or _is_mocked():
            return await self._send_with_httpx(request, route)
        try:
            return await _direct.send(
                request, route, self._routes, self._idle[os.getpid(), route.origin]
            )
        except _direct.ERRORS as error:
            failed = failure(error, route)
        raise failed

    async def _send_with_httpx(self, request: Request, route: Route) -> Reply:
        import httpx

        def own_client() -> httpx.AsyncClient:
            proxy = httpx.Proxy(route.proxy) if route.proxy else None
            if proxy and proxy.url.scheme == "https":
                proxy.ssl_context = self._routes.context
            return httpx.AsyncClient(
                proxy=proxy,
                verify=route.tls and self._routes.context,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
                trust_env=False,
            )

        opened: list[Any] = []

        async def trace(event: str, facts: dict[str, Any]) -> None:
            # httpcore leaves a new socket open if it is cancelled before the request is written.
            if event.endswith("connect_tcp.complete"):
                opened.append(facts["return_value"])
            elif event.startswith("http2."):  # Other requests share it now.
                opened.clear()

        errors = (OSError, ValueError, ImportError, httpx.RequestError, httpx.InvalidURL)
        try:
            client = self._client or await self._clients.get(
                route.origin, own_client, httpx.AsyncClient.aclose
            )
            # A shallow copy shares the connections and takes the reply's cookies.
            client = copy(client)
            client.cookies = httpx.Cookies()
            outgoing = client.build_request(
                "POST",
                route.url,
                headers={**route.headers, **request.headers},
                content=request.body,
                extensions={"trace": trace},
                timeout=httpx.Timeout(
                    request.timeout, connect=min(request.timeout, CONNECT_TIMEOUT)
                ),
            )
            response = await _cancellable(
                client.send(outgoing, stream=True, follow_redirects=False)
            )
        except BaseException as error:
            for stream in opened:
                await stream.aclose()
            if not isinstance(error, errors):
                raise
            failed = failure(error, route)
        else:
            headers = lower_case(response.headers.items())
            if response.is_stream_consumed:  # By a mock or a hook, which also decoded it.
                headers.pop("content-encoding", None)
            pieces = response.aiter_bytes() if response.is_stream_consumed else response.aiter_raw()

            async def receive() -> bytes:
                return await anext(pieces, b"")

            async def release(_alive: object = self) -> None:
                await response.aclose()

            silence = Silence(request.timeout)
            head = response.status_code, headers.items, headers.get("content-encoding")
            return Reply(head, route, silence, receive, release, errors)
        raise failed

    async def aclose(self) -> None:
        """Close idle connections. The transport may be used again."""
        stacks, self._idle = self._idle, defaultdict(deque)
        for idle in list(stacks.values()):
            with suppress(IndexError):
                while True:
                    idle.pop().close()
        await self._clients.aclose()


def _is_mocked() -> bool:
    places = (("httpx", "AsyncHTTPTransport"), ("httpcore", "AsyncConnectionPool"))
    return any(is_replaced(*place, "handle_async_request") for place in places)


async def _cancellable(send: Awaitable[httpx.Response]) -> httpx.Response:
    """Await `send` in a task of its own, since anyio may swallow a cancellation as it connects."""
    task = asyncio.ensure_future(send)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while task.cancel():
            await asyncio.wait([task], timeout=0.05)
        if not (task.cancelled() or task.exception()):
            await task.result().aclose()
        raise
