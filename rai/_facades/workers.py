"""Threads for work that cannot stay in the caller's.

All are daemons, so a tool that never returns cannot hold up exit, as it would in the standard
library's pool. Work runs in a copy of the submitter's context.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

T = TypeVar("T")

IDLE_SECONDS = 10

_idle: list[SimpleQueue[Any]] = []
# By the loop thread that asked, if one did: an async tool that uses a sync client blocks its loop.
_loops: dict[threading.Thread | None, AbstractEventLoop] = {}
_lock = threading.Lock()


def submit(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a kept thread, or on a new one if none is free."""
    from concurrent.futures import Future

    future: Future[T] = Future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="rai-worker", daemon=True).start()
    future.set_running_or_notify_cancel()
    inbox.put((copy_context(), work, future))
    return future


def _serve(inbox: SimpleQueue[Any]) -> None:
    while job := _next_job(inbox):
        context, work, future = job
        try:
            settle, result = future.set_result, context.run(work)
        except BaseException as error:
            settle, result = future.set_exception, error
        # Free before the waiter wakes, so that its next job finds this thread.
        _idle.append(inbox)
        settle(result)
        del job, context, work, future, settle, result


def _next_job(inbox: SimpleQueue[Any]) -> Any:
    with suppress(Empty):
        return inbox.get(timeout=IDLE_SECONDS)
    try:
        _idle.remove(inbox)
    except ValueError:  # Taken just now, so a job is on its way.
        return inbox.get()
    return None


def dismiss() -> None:
    """End the threads that have nothing to do."""
    with suppress(IndexError):
        while True:
            _idle.pop().put(None)


def background_loop() -> AbstractEventLoop:
    """The loop on which sync clients run async tools. It is kept, as tools bind resources to it."""
    import asyncio

    thread = threading.current_thread()
    asker = thread if thread.name == "rai-loop" else None
    with _lock:
        if asker not in _loops:
            loop = _loops[asker] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="rai-loop", daemon=True).start()
        return _loops[asker]


def block_on(work: Awaitable[T], loop: AbstractEventLoop | None = None) -> T:
    """Wait in this thread for `work` to run on another's loop, by default the background one."""
    import asyncio

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await work, None
        except BaseException as error:  # `SystemExit` would stop the loop.
            return None, error

    future = asyncio.run_coroutine_threadsafe(guarded(), loop or background_loop())
    try:
        result, error = future.result()
    finally:
        future.cancel()
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _idle.clear()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
