"""Where and when tools run."""

import asyncio
import contextvars
import functools
import json
import sqlite3
import sys
import threading

import pytest

import rai
from rai.testing import ScriptedModel, call
from tests.support.server import serving
from tests.support.wire import Provider, Raw, sse

PATIENCE = 20


def results(messages):
    return [
        json.loads(m.text)["error"]["type"] if m.is_error else m.text
        for m in messages
        if m.role == "tool"
    ]


@pytest.fixture
def release():
    """What a hanging tool waits for. It is set when the test is over."""
    yield (event := threading.Event())
    event.set()


def test_a_plain_tool_on_the_sync_client_runs_in_the_callers_thread():
    database = sqlite3.connect(":memory:")

    def query() -> int:
        return database.execute("select 7").fetchone()[0]

    client = rai.Client(ScriptedModel([[call("query")] * 2, "Done"]), tools=[query], deadline=60)
    assert results(client.generate("Go").messages) == ["7", "7"]
    database.close()


def test_parallel_calls_overlap_and_a_serial_one_divides_them(client):
    log, barrier = [], threading.Barrier(2, timeout=PATIENCE)

    @rai.tool(parallel=True)
    def threaded(n: int) -> int:
        barrier.wait()
        log.append(n)
        return n

    async def awaited(n: int) -> int:
        await asyncio.to_thread(barrier.wait)
        await asyncio.sleep(0.01)
        log.append(n)
        return n

    def serial(n: int) -> int:
        log.append(n)
        return n

    names = ["awaited", "threaded", "serial", "awaited", "awaited"]
    model = ScriptedModel([[call(name, n=n) for n, name in enumerate(names)], "Done"])
    response = client(model, tools=[threaded, awaited, serial]).generate("Go")
    assert results(response.messages) == list("01234")
    assert (set(log[:2]), log[2], set(log[3:])) == ({0, 1}, 2, {3, 4})


def test_an_async_tool_can_be_serial(client):
    log = []

    @rai.tool(parallel=False, timeout=PATIENCE)
    async def step(n: int) -> None:
        log.append(n)
        await asyncio.sleep(0.005)
        log.append(n)

    client(ScriptedModel([[call("step", n=1), call("step", n=2)], "Done"]), tools=[step]).generate(
        "Go"
    )
    assert log == [1, 1, 2, 2]


def test_no_more_than_128_calls_run_at_once(client):
    running, most = set(), []

    async def work(n: int) -> None:
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(n)

    model = ScriptedModel([[call("work", n=n) for n in range(300)], "Done"])
    client(model, tools=[work]).generate("Go")
    assert len(most) == 300
    assert max(most) <= 128


def test_context_variables_reach_every_kind_of_tool(client):
    user = contextvars.ContextVar("user")
    user.set("ada")

    def plain() -> str:
        return user.get()

    async def awaited() -> str:
        return user.get()

    @functools.wraps(awaited)
    def wrapper():
        return awaited()

    tools = [
        plain,
        awaited,
        rai.tool(plain, name="timed", timeout=PATIENCE),
        rai.tool(wrapper, name="wrapped"),
    ]
    model = ScriptedModel(
        [[call(name) for name in ("plain", "awaited", "timed", "wrapped")], "Done"]
    )
    assert results(client(model, tools=tools).generate("Go").messages) == ["ada"] * 4


def test_the_async_client_never_blocks_its_loop(release):
    def block() -> bool:
        loop.call_soon_threadsafe(release.set)
        return release.wait(PATIENCE)

    async def main():
        nonlocal loop
        loop = asyncio.get_running_loop()
        return await rai.AsyncClient(
            ScriptedModel([call("block"), "Done"]), tools=[block]
        ).generate("Go")

    loop = None
    assert results(asyncio.run(main()).messages) == ["true"]


def test_the_sync_client_works_inside_a_loop_and_inside_its_own_async_tools():
    async def dive(depth: int) -> str:
        return ask(depth - 1) if depth else "bottom"

    def ask(depth):
        model = ScriptedModel(
            [call("dive", depth=depth), lambda request: request.messages[-1].text]
        )
        return rai.Client(model, tools=[dive]).generate("Go").text

    async def main():
        return ask(2)

    assert asyncio.run(main()) == "bottom"


def test_an_async_tool_can_map_runs_that_have_async_tools():
    async def inner() -> str:
        return "bottom"

    async def outer() -> str:
        model = ScriptedModel([call("inner"), lambda request: request.messages[-1].text])
        return rai.Client(model, tools=[inner], deadline=PATIENCE).map(["Go"])[0].text

    response = rai.Client(ScriptedModel([call("outer"), "Done"]), tools=[outer]).generate("Go")
    assert results(response.messages) == ["bottom"]


def test_async_tools_on_the_sync_client_keep_one_loop():
    async def which() -> int:
        return id(asyncio.get_running_loop())

    def ask():
        return results(
            rai.Client(ScriptedModel([call("which"), "Done"]), tools=[which])
            .generate("Go")
            .messages
        )

    assert ask() == ask()


def test_a_tool_that_times_out_is_abandoned_or_cancelled(client, release):
    cancelled = threading.Event()

    @rai.tool(timeout=0.05)
    def stuck() -> None:
        release.wait()

    @rai.tool(timeout=0.2)
    async def sleepy() -> None:
        try:
            await asyncio.sleep(1000)
        finally:
            cancelled.set()

    model = ScriptedModel([[call("stuck"), call("sleepy")], "Done"])
    messages = client(model, tools=[stuck, sleepy]).generate("Go").messages
    assert results(messages) == ["tool_timeout"] * 2
    assert "unknown" in messages[2].text
    assert cancelled.wait(PATIENCE)


def test_a_deadline_stops_the_wait_for_a_tool(client):
    async def sleepy() -> None:
        await asyncio.sleep(1000)

    def later() -> str:
        return "ran"

    model = ScriptedModel([[call("sleepy"), call("later")], "Done"])
    either = client(model, tools=[sleepy, later])
    with pytest.raises(rai.LimitExceeded, match="deadline") as caught:
        either.generate("Go", deadline=0.5)
    assert results(caught.value.messages) == ["outcome_unknown"]
    assert results(either.resume(caught.value.messages).messages) == ["outcome_unknown", "ran"]


def test_a_deadline_bounds_retries(client, sleeps):
    provider = Provider("openai", Raw("", 503, {"retry-after": "50"}))
    with pytest.raises(rai.LimitExceeded) as caught:
        client(provider, deadline=30).generate("Go")
    assert (sleeps, caught.value.__cause__.status) == ([], 503)


@pytest.mark.parametrize("pause", [0.02, 1000])
def test_a_deadline_bounds_a_reply_that_trickles_or_stalls(client, release, pause):
    def trickle():
        yield b"\n"
        while not release.wait(pause):
            yield b"\n"

    with serving(lambda *_: Raw(trickle())) as url, pytest.raises(rai.LimitExceeded):
        client("openai:any", base_url=url, deadline=0.3).generate("Go")


@pytest.mark.parametrize("client", ["sync-stream", "async-stream"], indirect=True)
def test_a_body_that_never_ends_after_the_end_marker_does_not_hold_the_run(client, release):
    def body():
        yield sse([{"choices": [{"delta": {"content": "Hi"}}]}, "[DONE]"])
        release.wait()

    with serving(lambda *_: Raw(body())) as url:
        assert client("openai-chat:any", base_url=url).generate("Go").text == "Hi"


def test_one_async_client_serves_two_event_loops():
    provider = Provider("openai", "One", "Two")
    with serving(provider.answer) as url:
        client = rai.AsyncClient("openai:any", base_url=url)
        assert [asyncio.run(client.generate("Go")).text for _ in "12"] == ["One", "Two"]


def test_cancelling_a_task_cancels_its_tools_and_leaves_the_chat_truthful():
    async def main():
        started, stopped = asyncio.Event(), []

        async def sleepy() -> None:
            started.set()
            try:
                await asyncio.sleep(1000)
            finally:
                stopped.append(True)

        def later() -> None: ...

        model = ScriptedModel([[call("sleepy"), call("sleepy"), call("later")], "Fine."])
        chat = rai.AsyncClient(model, tools=[sleepy, later]).chat()
        task = asyncio.create_task(chat.generate("Go"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (stopped, len(asyncio.all_tasks())) == ([True, True], 1)
        return await chat.generate("Never mind")

    assert results(asyncio.run(main()).messages) == ["outcome_unknown"] * 2 + ["not_run"]


if sys.version_info >= (3, 11):

    def test_a_tools_failing_task_group_is_no_cancellation(client):
        async def gather() -> None:
            async with asyncio.TaskGroup() as group:
                group.create_task(asyncio.to_thread(int, "x"))

        response = client(ScriptedModel([call("gather"), "Done"]), tools=[gather]).generate("Go")
        assert results(response.messages) == ["tool_error"]


if sys.version_info >= (3, 13):

    def test_a_tool_that_swallows_a_cancellation_does_not_keep_the_run_going():
        async def stubborn() -> None:
            asyncio.current_task().cancel()
            with pytest.raises(asyncio.CancelledError):
                await asyncio.sleep(1000)

        model = ScriptedModel([call("stubborn"), "Done"])
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(rai.AsyncClient(model, tools=[stubborn]).generate("Go"))
        assert len(model.requests) == 1


def test_leaving_a_stream_closes_its_connection(provider):
    provider.script("A long answer, in several pieces.")
    client = rai.Client(provider.model, api_key="key", transport=provider)
    with client.stream("Go") as stream:
        assert isinstance(next(stream), rai.TextDelta)
        assert not provider.all_closed
    assert provider.all_closed
    with pytest.raises(rai.Error, match="not read to their end") as caught:
        _ = stream.response
    assert caught.value.messages == stream.messages == [rai.Message.user("Go")]


def test_the_text_view_parts_turns_with_a_blank_line():
    def ping() -> None: ...

    def model():
        return ScriptedModel([call("ping"), ["One moment.", call("ping")], "All done."])

    async def main():
        async with rai.AsyncClient(model(), tools=[ping]).stream("Go") as stream:
            return [text async for text in stream.text()]

    pieces = list(rai.Client(model(), tools=[ping]).stream("Go").text())
    assert pieces == asyncio.run(main()) == ["One ", "moment.", "\n\nAll ", "done."]
