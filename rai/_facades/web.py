"""A run as the body of a server-sent event response."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextvars import copy_context
from dataclasses import replace
from typing import Generic, TypeVar

from .._values.errors import Error, Paused, SetupError
from .._values.events import Event, Failed, ToolFinished
from .logs import log
from .workers import submit

E = TypeVar("E")
_EMPTY = "This body would be empty: it was read or closed before. Make a new stream."


class _Base(Generic[E]):
    def __init__(self, events: E, results: bool) -> None:
        self._events, self._results, self._sent = events, results, False
        # A WSGI server reads the body after the handler has returned. Tools still see its context.
        self._context = copy_context()
        self.headers = {
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-store",
            "X-Accel-Buffering": "no",
        }

    def _frame(self, event: Event) -> bytes:
        self._sent = True
        if isinstance(event, ToolFinished) and not self._results:
            event = replace(event, result="")
        return f"data: {event.to_json()}\n\n".encode()

    def _last_frame(self, error: Exception) -> bytes:
        """The status is long sent, so the cause goes to the log and only its kind to the page."""
        if isinstance(error, Paused):
            return self._frame(Failed("Paused", False, tuple(error.calls)))
        log.error("A streamed run failed.", exc_info=error)
        known = error if isinstance(error, Error) and type(error).__module__ == "rai" else Error()
        return self._frame(Failed(type(known).__name__, known.retryable))


class EventBody(_Base[Generator[Event, None, None]]):
    """An iterator of bytes for a WSGI response, with the `headers` to send beside it."""

    def __iter__(self) -> "EventBody":
        self._sent = False
        return self

    def __next__(self) -> bytes:
        try:
            return self._frame(self._context.run(next, self._events))
        except Exception as error:
            if (ended := isinstance(error, StopIteration)) and self._sent:
                raise
            return self._last_frame(SetupError(_EMPTY) if ended else error)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """For Starlette, which would not close a plain iterator when the browser has gone."""
        from asyncio import wrap_future

        frames = iter(self)
        try:
            while frame := await wrap_future(reading := submit(lambda: next(frames, b""))):
                yield frame
        finally:
            reading.add_done_callback(lambda _: self.close())

    def close(self) -> None:
        """Stop the run. A WSGI server calls this when the browser has gone."""
        self._context.run(self._events.close)


class AsyncEventBody(_Base[AsyncGenerator[Event, None]]):
    """The twin of `EventBody` for an ASGI response. Leaving a loop over it stops the run."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._sent = False
        try:
            async for event in self._events:
                yield self._frame(event)
            if not self._sent:
                raise SetupError(_EMPTY)
        except Exception as error:
            yield self._last_frame(error)
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        """Stop the run."""
        await self._events.aclose()
