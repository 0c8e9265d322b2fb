"""The sync transport. It calls requests' adapters, below redirects, cookies and `.netrc`."""

from __future__ import annotations

import http.client
import os
import socket
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict

from .._values.http import Request
from ._bodies import READ_SIZE, Inflater, lower_case
from ._failures import failure
from ._routes import CONNECT_TIMEOUT, Route, Routes, ca_paths

_ERRORS = (OSError, ValueError, zlib.error, http.client.HTTPException, urllib3.exceptions.HTTPError)


class RequestsTransport:
    """Sends with requests. Safe to share between threads and across a fork.

    Args:
        session: Its adapters, headers, auth, hooks, proxies and TLS settings are used. It is never
            changed or closed.
    """

    def __init__(self, session: requests.Session | None = None) -> None:
        self._session = session
        self._routes = Routes()
        self._pid = os.getpid()
        # By process, so that a forked child never uses its parent's sockets.
        self._adapters: dict[tuple[int, object], HTTPAdapter] = {}

    def send(self, request: Request) -> _Reply:
        """POST once and return at the reply's headers, or raise `TransportError`."""
        route = self._routes[request.url]
        if request.timeout > 1e6:  # More overflows a socket's timer.
            request = request._replace(timeout=1e6)
        try:
            if self._session is not None:
                return _Reply(self._send_with(self._session, request, route), route)
            key = os.getpid(), route.origin
            adapter = self._adapters.get(key) or self._adapters.setdefault(
                key, _Adapter(route, self._routes)
            )
            prepared = requests.PreparedRequest()
            prepared.method, prepared.url, prepared.body = "POST", route.url, request.body
            length = {"content-length": str(len(request.body))}
            prepared.headers = CaseInsensitiveDict({**route.headers, **request.headers, **length})
            return _Reply(adapter.send(prepared, stream=True, timeout=request.timeout), route)
        except _ERRORS as error:
            failed = failure(error, route)
        raise failed

    def _send_with(self, session: Any, request: Request, route: Route) -> requests.Response:
        headers = {**lower_case(session.headers.items()), **route.headers, **request.headers}
        prepared = requests.Request(
            "POST",
            route.url,
            {name: value for name, value in headers.items() if value is not None},
            data=request.body,
            params=session.params,
            auth=session.auth,
            hooks=session.hooks,
        ).prepare()
        proxies, verify = session.proxies, session.verify
        if session.trust_env and route.proxy:
            proxies = {"all": route.proxy, **proxies}
        if session.trust_env and route.tls and verify is True and self._routes.context:
            verify = next(iter(ca_paths()), True)
        adapter = session.get_adapter(route.url)
        if os.getpid() != self._pid and isinstance(adapter, HTTPAdapter):
            if (key := (os.getpid(), adapter)) not in self._adapters:
                # A copy with all of its attributes, and the new pools that unpickling makes.
                fresh: Any = object.__new__(type(adapter))
                vars(fresh).update(vars(adapter))
                fresh.__setstate__(fresh.__getstate__())
                self._adapters[key] = fresh
            adapter = self._adapters[key]
        timeout = min(request.timeout, CONNECT_TIMEOUT), request.timeout
        options = {"timeout": timeout, "verify": verify, "cert": session.cert, "proxies": proxies}
        response: requests.Response = adapter.send(prepared, stream=True, **options)
        for hook in prepared.hooks["response"]:
            if (replaced := hook(response, stream=True, **options)) is not None:
                response = replaced
        if not isinstance(response.raw, urllib3.HTTPResponse) or response.raw.closed:
            # A hook or an adapter has read the body, and decoded it.
            response.raw = urllib3.HTTPResponse(BytesIO(response.content), preload_content=False)
            response.headers.pop("content-encoding", None)
        return response

    def close(self) -> None:
        """Close idle connections. The transport may be used again."""
        adapters, self._adapters = self._adapters, {}
        for (pid, _), adapter in list(adapters.items()):
            if pid == os.getpid():
                adapter.close()


class _Adapter(HTTPAdapter):
    """The pool of one origin. `send` is inherited, so mocks that patch it catch every request."""

    def __init__(self, route: Route, routes: Routes) -> None:
        super().__init__(pool_maxsize=256)
        self._route, self._routes = route, routes
        self._pool: Any = None
        self._lock = threading.Lock()

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> Any:
        with self._lock:
            if self._pool is None:
                route, proxy = self._route, self._route.proxy or ""
                secure_proxy = proxy.lower().startswith("https")
                tls = {"ssl_context": self._routes.context} if route.tls or secure_proxy else {}
                outer = {"proxy_ssl_context": self._routes.context} if secure_proxy else {}
                manager = self.proxy_manager_for(proxy, **outer) if proxy else self.poolmanager
                pool = manager.connection_from_url(route.origin, tls if route.tls else None)
                pool.ConnectionCls = type("Connection", (_Connection, pool.ConnectionCls), {})
                self._pool = pool
            return self._pool

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """The shared context verifies. requests would load a bundle for each connection."""

    def request_url(self, request: Any, proxies: Any) -> str:
        if self._route.proxy:
            return super().request_url(request, {"all": self._route.proxy})
        return str(request.url[len(self._route.origin) :])

    def build_response(self, req: Any, resp: Any) -> requests.Response:
        if not isinstance(resp.connection, _Connection):  # A mock's, which its user may inspect.
            return super().build_response(req, resp)
        response = requests.Response.__new__(requests.Response)
        response.raw, response.status_code, response.headers = resp, resp.status, resp.headers
        response.request, response.url = req, req.url
        return response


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

    def response_class(self, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        """Keep what http.client reads a reply with, for `_Reply` to take."""
        self.reading = sock, http.client.HTTPResponse(sock, *args, **kwargs)
        return self.reading[1]


class _Reply:
    def __init__(self, response: requests.Response, route: Route) -> None:
        self.status = response.status_code
        self.headers = lower_case(response.headers.items())
        self._raw: Any = response.raw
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
            if not isinstance(error, _ERRORS):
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
        with suppress(*_ERRORS):
            self._raw.close()
            self._raw.release_conn()
