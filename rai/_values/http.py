"""One HTTP exchange, as models ask for it and transports carry it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit


class Request(NamedTuple):
    """A POST to send.

    Attributes:
        url: Where to.
        headers: With lower-case names. They hold the key, so the `repr` leaves them out.
        body: UTF-8 JSON.
        timeout: The longest silence on the connection, in seconds.
    """

    url: str
    headers: Mapping[str, str]
    body: bytes
    timeout: float

    def __repr__(self) -> str:
        return f"<Request to {public_url(self.url)}, {len(self.body):,} bytes>"


def public_url(url: str) -> str:
    """A URL without its credentials and query, which may be secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
