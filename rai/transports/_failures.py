"""Library errors in our own words. Theirs may quote a URL, a header or a proxy's password."""

from __future__ import annotations

import errno
import os
import re
import socket
import ssl
import zlib

from .._values.errors import TransportError
from ._routes import Route


def failure(error: BaseException, route: Route, reading: bool = False) -> TransportError:
    """Raise this outside the `except` block, so that it has no context that holds the request."""
    chain = [error]
    for link in chain:
        inner = (link.__cause__ or link.__context__, getattr(link, "reason", None), *link.args)
        chain += [e for e in inner if isinstance(e, Exception) and e not in chain]
    cause, retryable = _explain(chain, reading)
    what = "The reply from" if reading else "The request to"
    proxy = route.proxy and route.proxy.rpartition("@")[2].rpartition("://")[2].rstrip("/")
    via = f" (the environment names the proxy {proxy})" if proxy else ""
    return TransportError(f"{what} {route.name}{via} failed: {cause}.", retryable=retryable)


def _explain(chain: list[BaseException], reading: bool) -> tuple[str, bool]:
    # Three libraries have three error trees, which agree on these words.
    names = " ".join(type(error).__name__ for error in chain)
    for error in reversed(chain):
        if isinstance(error, ssl.SSLCertVerificationError):
            why = getattr(error, "verify_message", "wrong host")
            fix = "For a private CA, set SSL_CERT_FILE to its PEM file"
            return f"its certificate is not trusted ({why}). {fix}", False
        if isinstance(error, ssl.SSLError) and "WRONG_VERSION" in str(error):
            return "it does not speak TLS. Try http:// in place of https://", False
        if isinstance(error, socket.gaierror):
            return "the host name was not found. Check the URL and the network", True
        if isinstance(error, ConnectionRefusedError):
            return "the connection was refused. Check the URL, and that the server runs", True
        if isinstance(error, zlib.error):
            return "its compressed body is damaged, cut short, or not gzip or deflate", True
        if isinstance(error, OSError) and error.errno in _NO_WAY:
            return os.strerror(error.errno).lower(), True
    if re.search("Connect(ion)?Timeout", names) or "handshake operation timed" in str(chain[-1]):
        return "connecting timed out. Check the URL and the network", True
    if "imeout" in names:
        return "the server was silent for too long. If it is just slow, raise timeout=", True
    if reading:
        return "the body was cut short or malformed", True
    for error in chain:
        status = re.match(r"(?:Tunnel connection failed: )?([45]\d\d)\b", str(error))
        if status and "Proxy" in names:
            fix = "Check the proxy's URL and login, or list the host in NO_PROXY"
            return f"the proxy answered {status[1]}. {fix}", status[1] >= "500"
    if isinstance(chain[0], ImportError) or "InvalidSchema" in names:
        return "a SOCKS proxy needs the socks extra of requests or httpx", False
    if re.search("LocalProtocol|InvalidURL|TypeError", names) or isinstance(chain[0], ValueError):
        return "a header holds a forbidden character, or the proxy's URL cannot be used", False
    return f"the connection broke, or did not carry HTTP ({type(chain[-1]).__name__})", True


_NO_WAY = (errno.EMFILE, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL)
