"""What the async transports share: a limit on silence, and a reply that obeys it."""

from __future__ import annotations

import asyncio
import sys
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from ._bodies import Head, Pairs
from ._failures import failure
from ._routes import Route

T = TypeVar("T")


class Silence:
    """Limits each of a series of waits. One timer serves them all, as a timer for each is slow."""

    def __init__(self, seconds: float, error: type[TimeoutError] = TimeoutError) -> None:
        self.seconds, self._error = seconds, error
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self.task: asyncio.Task[Any] | None = None
        self._expired = False

    async def limit(self, wait: Awaitable[T]) -> T:
        self.begin()
        try:
            return await wait
        except asyncio.CancelledError as cancellation:
            raise self.explain(cancellation) from None
        finally:
            self.task = None

    def begin(self) -> None:
        """Start a wait in this task. Setting `task` to `None` ends it."""
        task = self.task = asyncio.current_task(self._loop)
        self._deadline = self._loop.time() + self.seconds
        self._before = task.cancelling() if sys.version_info >= (3, 11) and task else 0
        if self._timer is None:
            self._timer = self._loop.call_at(self._deadline, self._check)

    def explain(self, error: BaseException) -> BaseException:
        """A timeout in place of our own cancellation. One from elsewhere wins over ours."""
        if not (self._expired and self.task and isinstance(error, asyncio.CancelledError)):
            return error
        if sys.version_info >= (3, 11) and self.task.uncancel() > self._before:
            return error
        return self._error()

    def _check(self) -> None:
        self._timer = None
        if self.task and self._loop.time() < self._deadline:
            self._timer = self._loop.call_at(self._deadline, self._check)
        elif self.task:
            self._expired = self.task.cancel()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Reply(Head):
    """An `AsyncReply` over a library's raw body.

    Args:
        receive: Gives the next raw bytes, or none at the end.
        release: Keeps or drops the connection. Called once.
        errors: What the library raises.
    """

    def __init__(
        self,
        head: tuple[int, Pairs, str | None],
        route: Route,
        silence: Silence,
        receive: Callable[[], Awaitable[bytes]],
        release: Callable[[], Awaitable[None]],
        errors: tuple[type[Exception], ...],
    ) -> None:
        super().__init__(*head)
        self._route, self._silence, self._errors = route, silence, (*errors, zlib.error)
        self._receive, self._release = receive, release
        self._closed = False

    async def read(self) -> bytes:
        silence = self._silence
        try:
            if self._closed:  # The connection may already serve another request.
                raise ConnectionAbortedError
            if self._inflater is None:
                # `limit`, spelled out: this is the path of every delta.
                silence.begin()
                data, silence.task = await self._receive(), None
                return data
            while not (data := self._inflater.take()):
                if not self._inflater.feed(await silence.limit(self._receive())):
                    break
            return data
        except BaseException as caught:
            error, silence.task = silence.explain(caught), None
            await self.aclose()
            if not isinstance(error, self._errors):
                raise
            failed = failure(error, self._route, reading=True)
        raise failed

    def set_timeout(self, seconds: float) -> None:
        self._silence.seconds = min(seconds, self._silence.seconds)
        self._silence.stop()

    async def aclose(self) -> None:
        self._silence.stop()
        if not self._closed:
            self._closed = True
            with suppress(*self._errors, RuntimeError):  # The loop may have closed.
                await self._release()
