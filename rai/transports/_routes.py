"""How to reach a URL: its parts, its proxy and the certificates to trust."""

from __future__ import annotations

import os
import ssl
import sys
from binascii import b2a_base64
from contextlib import suppress
from functools import cache, cached_property
from ipaddress import ip_address, ip_network
from urllib.parse import quote, unquote_to_bytes, urlsplit

from .._values.errors import TransportError

CONNECT_TIMEOUT = 10.0
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


class Route:
    """One URL, taken apart. `url` has no credentials, and `name` is safe to show."""

    def __init__(self, url: str, proxies: dict[str, str | None]) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        self.tls = parts.scheme == "https"
        host = parts.hostname
        self.host = host if host.isascii() else host.encode("idna").decode()
        self.port = parts.port or (443 if self.tls else 80)
        self.name = f"[{self.host}]" if ":" in host else self.host
        self.name += f":{parts.port}" if parts.port else ""
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self.target = quote(target, safe="!$%&'()*+,/:;=?@[]")
        self.origin = f"{parts.scheme}://{self.name}"
        self.url = self.origin + self.target
        self.headers = {"accept-encoding": "gzip, deflate", "user-agent": "rai"}
        if parts.username:
            self.headers["authorization"] = basic_auth(url)
        if self.origin not in proxies:
            proxies[self.origin] = _proxy_for(parts.scheme, self.host, self.port)
        self.proxy = proxies[self.origin]


class Routes(dict[str, Route]):
    """One transport's routes by URL. The environment is read once for each origin."""

    def __init__(self) -> None:
        self._proxies: dict[str, str | None] = {}

    def __missing__(self, url: str) -> Route:
        if len(self) > 1000:
            self.clear()
        with suppress(ValueError):
            self[url] = route = Route(url, self._proxies)
            return route
        raise TransportError("The URL must be like https://host:port/path.", retryable=False)

    @cached_property
    def context(self) -> ssl.SSLContext:
        """Trusts what the CA variables name, or else certifi's bundle."""
        if not (paths := ca_paths()):
            return _public_context()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for path, variable in paths.items():
            with suppress(OSError):
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
                continue
            raise TransportError(
                f"{variable} names {path!r}, which is not a readable PEM file or folder of "
                "certificates. Correct or unset it.",
                retryable=False,
            )
        return context


def basic_auth(url: str) -> str:
    """The header value for the login in a URL."""
    parts = urlsplit(url)
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return f"Basic {b2a_base64(login, newline=False).decode()}"


def ca_paths() -> dict[str, str]:
    """Each path in a CA variable, with that variable's name."""
    listed = ((name, os.environ.get(name, "").split(os.pathsep)) for name in CA_VARIABLES)
    return {path.strip(): name for name, paths in listed for path in paths if path.strip()}


@cache
def _public_context() -> ssl.SSLContext:
    import certifi

    return ssl.create_default_context(cafile=certifi.where())


def _proxy_for(scheme: str, host: str, port: int) -> str | None:
    # urllib.request is slow to import, and on Linux only variables can name a proxy.
    if sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = (proxies.get(scheme) or proxies.get("all", "")).strip()
    if not proxy or proxy_bypass(f"{host}:{port}"):
        return None
    # urllib knows neither wildcards nor address ranges.
    for entry in proxies.get("no", "").lower().replace(",", " ").split():
        with suppress(ValueError):
            if entry.startswith("*") and host.endswith(entry[1:]):
                return None
            if ip_address(host) in ip_network(entry.strip("[]"), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"
