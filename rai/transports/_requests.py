"""The sync transport. requests itself is imported only when something needs more than urllib3."""

from __future__ import annotations

import os
import socket
from http.client import HTTPResponse
from typing import TYPE_CHECKING, Any

import urllib3

from .._values.http import Request
from ._blocking import ERRORS, Reply
from ._bodies import READ_SIZE
from ._failures import failure
from ._mocks import is_replaced
from ._routes import CONNECT_TIMEOUT, Route, Routes, basic_auth

if TYPE_CHECKING:
    import requests

    from ._sessions import Session

_NO_RETRIES = urllib3.Retry(False, redirect=False)


class RequestsTransport:
    """Sends with requests' own engine, urllib3. Safe to share between threads and across a fork.

    A session, a SOCKS proxy, or a mock of requests such as `responses`, is served by requests.

    Args:
        session: Its adapters, headers, auth, hooks, proxies and TLS settings are used. It is never
            changed or closed.
    """

    def __init__(self, session: requests.Session | None = None) -> None:
        self._routes = Routes()
        self._given = None if session is None else self._wrap(session)
        self._own: Session | None = None
        # By process, so that a forked child never uses its parent's sockets.
        self._pools: dict[tuple[int, str], urllib3.HTTPConnectionPool] = {}

    def send(self, request: Request) -> Reply:
        """POST once and return at the reply's headers, or raise `TransportError`."""
        route = self._routes[request.url]
        if request.timeout > 1e6:  # More overflows a socket's timer.
            request = request._replace(timeout=1e6)
        try:
            if self._given:
                return self._given.send(request, route)
            mocked = is_replaced("requests.adapters", "HTTPAdapter", "send")
            if mocked or (route.proxy or "").lower().startswith("socks"):
                self._own = self._own or self._wrap(None)
                return self._own.send(request, route)
            key = os.getpid(), route.origin
            pool = self._pools.get(key) or self._pools.setdefault(key, self._new_pool(route))
            raw = pool.urlopen(
                "POST",
                route.url if route.proxy and not route.tls else route.target,
                request.body,
                {**route.headers, **request.headers},
                _NO_RETRIES,
                redirect=False,
                assert_same_host=False,
                timeout=request.timeout,
                preload_content=False,
            )
            return Reply(raw.status, raw.headers, raw, route)
        except ERRORS as error:
            failed = failure(error, route)
        raise failed

    def _wrap(self, session: requests.Session | None) -> Session:
        from ._sessions import Session

        return Session(session, self._routes)

    def _new_pool(self, route: Route) -> urllib3.HTTPConnectionPool:
        options: dict[str, Any] = {"maxsize": 256}
        if route.tls:
            options["ssl_context"] = self._routes.context
        manager = urllib3.PoolManager(**options)
        if route.proxy:
            proxy = urllib3.util.parse_url(route.proxy)
            if proxy.scheme == "https":
                options["proxy_ssl_context"] = self._routes.context
            login = proxy.auth and {"proxy-authorization": basic_auth(route.proxy)}
            manager = urllib3.ProxyManager(route.proxy, proxy_headers=login or None, **options)
        pool = manager.connection_from_url(route.origin)
        pool.ConnectionCls = type("Connection", (_Connection, pool.ConnectionCls), {})
        return pool

    def close(self) -> None:
        """Close idle connections. The transport may be used again."""
        pools, self._pools = self._pools, {}
        for (pid, _), pool in list(pools.items()):
            if pid == os.getpid():
                pool.close()
        if self._given:
            self._given.close()
        if self._own:
            self._own.close()


class _Connection:
    """Mixed into urllib3's connection classes."""

    timeout: float
    sock: socket.socket

    def connect(self) -> None:
        # urllib3's own limit on connecting would also bind the upload.
        silence, self.timeout = self.timeout, min(self.timeout, CONNECT_TIMEOUT)
        super().connect()  # type: ignore[misc]
        self.timeout = silence
        self.sock.settimeout(silence)

    def request(self, method: str, url: str, body: bytes, **options: Any) -> None:
        """Write a small request at once. In two pieces, it costs twice the system calls."""
        if self.sock is None:
            self.connect()
        if len(body) > READ_SIZE:
            return super().request(method, url, body, **options)  # type: ignore
        pieces: list[bytes] = []
        self.send = pieces.append
        try:
            super().request(method, url, body, **options)  # type: ignore[misc]
        finally:
            del self.send
        self.sock.sendall(b"".join(pieces))

    def response_class(self, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        """Keep what http.client reads a reply with, for `Reply` to take."""
        self.reading = sock, HTTPResponse(sock, *args, **kwargs)
        return self.reading[1]
