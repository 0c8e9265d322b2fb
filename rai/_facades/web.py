"""A run as the body of a server-sent event response."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from contextvars import copy_context
from dataclasses import replace

from .._values.errors import Error, Paused
from .._values.events import Event, Failed, ToolFinished
from .logs import log


class _Base:
    def __init__(self, results: bool) -> None:
        self._results = results
        self.headers = {
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-store",
            "X-Accel-Buffering": "no",
        }

    def _frame(self, event: Event) -> bytes:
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


class EventBody(_Base):
    """An iterator of bytes for a WSGI response, with the `headers` to send beside it."""

    def __init__(self, events: Generator[Event, None, None], results: bool) -> None:
        super().__init__(results)
        self._events = events
        # The server reads the body after the handler has returned. Tools still see its context.
        self._context = copy_context()

    def __iter__(self) -> EventBody:
        return self

    def __next__(self) -> bytes:
        try:
            return self._frame(self._context.run(next, self._events))
        except StopIteration:
            raise
        except Exception as error:
            return self._last_frame(error)

    def close(self) -> None:
        """Stop the run. A WSGI server calls this when the browser has gone."""
        self._context.run(self._events.close)


class AsyncEventBody(_Base):
    """The twin of `EventBody` for an ASGI response. Dropping it also stops the run."""

    def __init__(self, events: AsyncGenerator[Event, None], results: bool) -> None:
        super().__init__(results)
        self._events = events

    def __aiter__(self) -> AsyncEventBody:
        return self

    async def __anext__(self) -> bytes:
        try:
            return self._frame(await anext(self._events))
        except StopAsyncIteration:
            raise
        except Exception as error:
            return self._last_frame(error)

    async def aclose(self) -> None:
        """Stop the run."""
        await self._events.aclose()
