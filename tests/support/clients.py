"""One blocking face on both clients, so that each behaviour is tested once for all four modes."""

import asyncio
import inspect

import rai
from tests.support.wire import Provider

MODES = ["sync", "sync-stream", "async", "async-stream"]


class Either:
    """A client or chat. `events` holds what its streams gave. A `Provider` stands for a model."""

    def __init__(self, mode, model=None, **options):
        self.is_async, self.streams = mode.startswith("async"), mode.endswith("stream")
        self.events = []
        if isinstance(model, Provider):
            options = {"api_key": "sk-secret-key", "transport": model} | options
            model = model.model
        if self.is_async and options.get("transport") is not None:
            options["transport"] = asyncified(options["transport"])
        self.inner = (rai.AsyncClient if self.is_async else rai.Client)(model, **options)

    def generate(self, *args, **options):
        return self._run("stream" if self.streams else "generate", args, options)

    def resume(self, *args, **options):
        return self._run("stream_resume" if self.streams else "resume", args, options)

    def generate_once(self, *args, **options):
        return self._run("generate_once", args, options)

    def call_tool(self, *args, **options):
        return self._run("call_tool", args, options)

    def chat(self, *args, **options):
        chat = object.__new__(Either)
        vars(chat).update(vars(self), inner=self.inner.chat(*args, **options))
        return chat

    @property
    def messages(self):
        return self.inner.messages

    def close(self):
        asyncio.run(self.inner.aclose()) if self.is_async else self.inner.close()

    def _run(self, method, args, options):
        result = getattr(self.inner, method)(*args, **options)
        if isinstance(result, rai.Stream):
            with result:
                for event in result:
                    self.events.append(event)
            return result.response
        return wait(self._drain(result)) if self.is_async else result

    async def _drain(self, result):
        if inspect.isawaitable(result):
            return await result
        async with result:
            async for event in result:
                self.events.append(event)
        return result.response


def wait(coroutine):
    """`asyncio.run`, handing on even an interrupt as an ordinary exception of the coroutine."""

    async def caught():
        try:
            return await coroutine, None
        except BaseException as error:
            return None, error

    result, error = asyncio.run(caught())
    if error is not None:
        raise error
    return result


def asyncified(transport):
    return transport if inspect.iscoroutinefunction(transport.send) else _Async(transport)


class _Async:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    async def send(self, request):
        return _Async(self.inner.send(request))

    async def read(self):
        return self.inner.read()

    async def aclose(self):
        self.inner.close()
