"""Sending through a requests session's adapters, below its redirects, cookies and `.netrc`."""

from __future__ import annotations

import os
from io import BytesIO
from typing import Any

import requests
import urllib3
from requests.adapters import BaseAdapter, HTTPAdapter

from .._values.http import Request
from ._blocking import Reply
from ._bodies import lower_case
from ._routes import CONNECT_TIMEOUT, Route, Routes, ca_paths


class Session:
    def __init__(self, given: requests.Session | None, routes: Routes) -> None:
        self._session: Any = given or requests.Session()
        self._ours = given is None
        self._routes = routes
        self._pid = os.getpid()
        self._forked: dict[tuple[int, BaseAdapter], HTTPAdapter] = {}

    def send(self, request: Request, route: Route) -> Reply:
        session = self._session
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
        timeout = min(request.timeout, CONNECT_TIMEOUT), request.timeout
        options = {"timeout": timeout, "verify": verify, "cert": session.cert, "proxies": proxies}
        response: requests.Response = self._adapter(route).send(prepared, stream=True, **options)
        hooks: list[Any] = prepared.hooks["response"]
        for hook in hooks:
            if (replaced := hook(response, stream=True, **options)) is not None:
                response = replaced
        if not isinstance(response.raw, urllib3.HTTPResponse) or response.raw.closed:
            # A hook or an adapter has read the body, and decoded it.
            response.raw = urllib3.HTTPResponse(BytesIO(response.content), preload_content=False)
            response.headers.pop("content-encoding", None)
        return Reply(response.status_code, response.headers, response.raw, route)

    def _adapter(self, route: Route) -> Any:
        """The session's adapter or, in a forked child, a copy that shares no socket with it."""
        adapter = self._session.get_adapter(route.url)
        if os.getpid() == self._pid or not isinstance(adapter, HTTPAdapter):
            return adapter
        if (key := (os.getpid(), adapter)) not in self._forked:
            # All of its attributes, and the new pools that unpickling makes.
            fresh: Any = object.__new__(type(adapter))
            vars(fresh).update(vars(adapter))
            fresh.__setstate__(fresh.__getstate__())
            self._forked[key] = fresh
        return self._forked[key]

    def close(self) -> None:
        """Close what we opened, and nothing of the user's."""
        for (pid, _), adapter in list(self._forked.items()):
            if pid == os.getpid():
                adapter.close()
        if self._ours and os.getpid() == self._pid:
            self._session.close()
