"""What all replies share: their headers, and decompression in bounded steps."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable

READ_SIZE = 65536

Pairs = Callable[[], Iterable[tuple[str, str]]]


def lower_case(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Headers by lower-case name, with repeated ones joined."""
    headers: dict[str, str] = {}
    for name, value in pairs:
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


class Head:
    """A reply's status and headers. Few replies have their headers read, so that is put off."""

    def __init__(self, status: int, pairs: Pairs, encoding: str | None) -> None:
        self.status, self._pairs = status, pairs
        encoded = encoding and encoding.lower() in ("gzip", "x-gzip", "deflate", "br", "zstd")
        self._inflater = Inflater() if encoded else None

    @property
    def headers(self) -> dict[str, str]:
        return lower_case(self._pairs())


class Inflater:
    """Decodes gzip or deflate, however much they expand, `READ_SIZE` bytes at a time."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj()
        self._input = b""
        self._inside = False

    def feed(self, data: bytes) -> bool:
        """Take the next bytes once `take` has run dry. False at the end of a whole body."""
        if not data and self._inside:
            raise zlib.error
        self._input += data
        return bool(data)

    def take(self) -> bytes:
        """Decoded bytes, or none until more are fed."""
        while self._inside or self._input:
            if not self._inside:
                # Some servers send deflate without its zlib header.
                wrapped = self._input[0] == 0x1F or self._input[0] & 0x0F == 8
                self._zlib = zlib.decompressobj(47 if wrapped else -15)
            data = self._zlib.decompress(self._input, READ_SIZE)
            self._inside = not self._zlib.eof
            self._input = self._zlib.unconsumed_tail if self._inside else self._zlib.unused_data
            if data or self._inside:
                return data
        return b""
