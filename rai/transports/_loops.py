"""Sessions that belong to one event loop, and are closed however that loop or their owner ends."""

from __future__ import annotations

import asyncio
import atexit
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class PerLoop:
    """One transport's sessions. A reply in progress must keep this alive."""

    def __init__(self) -> None:
        self._owner = object()
        weakref.finalize(self, _close_soon, self._owner).atexit = False

    async def get(self, key: object, make: Callable[[], T], close: Callable[[T], Any]) -> T:
        loop = asyncio.get_running_loop()
        if (keeper := _keepers.get(loop)) is None:
            _sweep()
            keeper = _keepers[loop] = _Keeper(loop)
            await anext(keeper.hook)
        if (self._owner, key) not in keeper.sessions:
            keeper.sessions[self._owner, key] = make(), close
        session: T = keeper.sessions[self._owner, key][0]
        return session

    async def aclose(self) -> None:
        if keeper := _keepers.get(asyncio.get_running_loop()):
            await keeper.close(self._owner)
        _close_soon(self._owner)


class _Keeper:
    """Holds a loop's sessions. One collected with its owner would complain before it closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.pid = loop, os.getpid()
        self.sessions: dict[tuple[object, object], tuple[Any, Callable[[Any], Awaitable[Any]]]] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self.hook = self._until_shutdown()

    async def _until_shutdown(self) -> AsyncIterator[None]:
        # Closing its async generators is the last thing that `asyncio.run` does with a loop.
        try:
            yield
        finally:
            await self.close()
            await asyncio.gather(*self.tasks, return_exceptions=True)
            _keepers.pop(self.loop, None)

    async def close(self, owner: object = None) -> None:
        for key in list(self.sessions):
            if owner in (None, key[0]) and (found := self.sessions.pop(key, None)):
                with suppress(Exception):
                    await found[1](found[0])

    def start_closing(self, owner: object) -> None:
        if self.sessions:
            self.tasks.add(task := self.loop.create_task(self.close(owner)))
            task.add_done_callback(self.tasks.discard)


_keepers: dict[asyncio.AbstractEventLoop, _Keeper] = {}


def _ours() -> list[_Keeper]:
    # A forked child shares its parent's selectors and sockets, so it leaves them alone.
    return [keeper for keeper in list(_keepers.values()) if keeper.pid == os.getpid()]


def _close_soon(owner: object) -> None:
    for keeper in _ours():
        if any(key[0] is owner for key in list(keeper.sessions)):
            with suppress(RuntimeError):  # A closed loop is left to `_sweep`.
                keeper.loop.call_soon_threadsafe(keeper.start_closing, owner)


def _sweep() -> None:
    """Let go of loops that were closed without a shutdown. Nothing can be awaited on those."""
    for keeper in _ours():
        if keeper.loop.is_closed():
            _keepers.pop(keeper.loop, None)
            with suppress(StopIteration):
                keeper.close().send(None)


@atexit.register
def _at_exit() -> None:
    _sweep()
    for keeper in _ours():
        with suppress(Exception):
            if keeper.loop.is_running():
                asyncio.run_coroutine_threadsafe(keeper.close(), keeper.loop).result(1)
            else:
                keeper.loop.run_until_complete(keeper.close())
