"""Server-sent event framing: bytes in, each event's data out."""

from __future__ import annotations

from .._values.errors import LimitExceeded

MAX_LINE = 32 * 2**20
MAX_LINES = 100_000
_OTHER_FIELDS = (b"event:", b":", b"id:", b"retry:")
_ERROR_EVENT = (b"event: error", b"event:error")
_LF, _CR = b"\n\r"  # A byte is found faster as a number.
_BOM = b"\xef\xbb\xbf"


class Framer:
    """Splits a stream, however it was cut into chunks, in time linear in its length.

    Lines that belong to no field are kept for `rest`. Some servers answer a streamed request
    with plain JSON, and Gemini reports an error in mid-stream that way.
    """

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._stray = bytearray()
        self._after_cr = self._failing = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if self._after_cr or _CR in chunk:
            chunk = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # Most chunks of a live stream are exactly one event of one line.
        lone = chunk.find(_LF) == len(chunk) - 2 and chunk.startswith(b"data:") and chunk[-1] == _LF
        if lone and not (self._line or self._data or self._failing):
            return [chunk[5:-2]]
        lines = chunk.split(b"\n")
        unfinished = lines.pop()
        if self._line and lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        if unfinished:
            self._line += unfinished
            if len(self._line) > MAX_LINE:
                raise LimitExceeded(f"A line of the reply is longer than {MAX_LINE >> 20} MiB.")
        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
                    if self._failing and b'"error":' not in events[-1]:
                        events[-1] = b'{"error":%b}' % events[-1]
                self._failing = False
            elif line[:5] == b"data:":
                data.append(line[5:])
            elif line in _ERROR_EVENT:
                self._failing = True
            elif not line.startswith(_OTHER_FIELDS):
                self._odd(line.removeprefix(_BOM))
        if data and len(data) > MAX_LINES:
            raise LimitExceeded(f"An event of the reply has more than {MAX_LINES:,} lines.")
        return events

    def _odd(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif line.startswith(b"error:"):  # Older llama.cpp, which then ends as if all were well.
            self._data.append(b'{"error":%b}' % line[6:])
        elif not line.startswith(_OTHER_FIELDS):
            self._stray += line

    def rest(self) -> tuple[bytes, bytes]:
        """At the end: the data of an event that no blank line closed, and the stray lines."""
        return b"".join(self.feed(b"\n\n\n")), bytes(self._stray)
