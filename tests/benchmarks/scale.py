"""python -m tests.benchmarks.scale [--dialect anthropic]

Time and peak memory at a usual size and at ten times it, through both clients. Replies are made
beforehand and come from memory, so the figures are the client's own. Every request holds the whole
history, so "Bytes moved" shows how fast the job itself grows.
"""

import argparse
import asyncio
import json
import time
import tracemalloc

import rai
from tests.support import wire
from tests.support.clients import asyncified


class Canned:
    def __init__(self, dialect, says, streamed=False):
        worded = [wire.WORDINGS[dialect](say, streamed) for say in says]
        bodies = [wire.sse(w) if streamed else json.dumps(w).encode() for w in worded]
        self.moved = sum(map(len, bodies))
        replies = [wire.Reply(wire.Raw(b), lambda size: range(0, size, 4096)) for b in bodies]
        self.replies = iter(replies)

    def send(self, request):
        self.moved += len(request.body)
        return next(self.replies)


def lookup(key: int) -> str:
    """Look a key up."""
    return f"The value of {key} is not very long."


def call(n):
    return wire.Call("lookup", {"key": n}, f"id_{n}")


DONE = wire.Say("Done.")


# A job gives the model's replies, and the calls to make on a chat.
def rounds(n, **options):
    says = [wire.Say("", [call(i)]) for i in range(n)]
    return [*says, DONE], lambda chat: [chat.generate("Go.", max_tool_rounds=n, **options)]


def saved_rounds(n):
    return rounds(n, checkpoint=rai.Transcript.to_json)


def turns(n):
    return [DONE] * n, lambda chat: (chat.generate("Go on.") for _ in range(n))


def tools(n):
    def work(chat):
        made = [rai.tool(name=f"tool_{i}")(lambda: None) for i in range(n)]
        return [chat.generate("Go.", extra_tools=made)]

    return [wire.Say("", [call(0)]), DONE], work


def calls(n):
    return [wire.Say("", [call(i) for i in range(n)]), DONE], lambda chat: [chat.generate("Go.")]


def deltas(n):
    return [wire.Say("a word " * n)], lambda chat: [chat.stream("Go.")]


def argument_deltas(n):
    says = [wire.Say("", [wire.Call("lookup", {"key": "a word " * n}, "id")]), DONE]
    return says, lambda chat: [chat.stream("Go.")]


def media(n):
    image = rai.Image(b"\x89PNG" + bytes(n))
    return [wire.Say("", [call(0)]), DONE], lambda chat: [chat.generate(["Look.", image])]


JOBS = {
    "rounds": (rounds, 1000),
    "rounds, each saved as JSON": (saved_rounds, 1000),
    "turns of a chat": (turns, 200),
    "tools": (tools, 1000),
    "calls in one reply": (calls, 1000),
    "text deltas": (deltas, 50_000),
    "argument deltas": (argument_deltas, 50_000),
    "bytes of media": (media, 20_000_000),
}


async def once(kind, dialect, job, size, *, traced):
    says, work = job(size)
    canned = Canned(dialect, says, streamed=job in (deltas, argument_deltas))
    transport = canned if kind is rai.Client else asyncified(canned)
    chat = kind(f"{dialect}:test-model", api_key="key", transport=transport, tools=[lookup]).chat()
    if traced:
        tracemalloc.start()
    began = time.process_time()
    for result in work(chat):
        if isinstance(result, rai.Stream):
            for _ in result:
                pass
        elif isinstance(result, rai.AsyncStream):
            async for _ in result:
                pass
        elif asyncio.iscoroutine(result):
            await result
    spent = tracemalloc.get_traced_memory()[1] if traced else time.process_time() - began
    tracemalloc.stop()
    assert next(canned.replies, None) is None and chat.messages[-1].role == "assistant"
    return spent, canned.moved


async def main(dialect, shrink):
    print("| Job | Client | Processor ms | Peak MB | Bytes moved |\n|---|---|---|---|---|")
    for name, (job, large) in JOBS.items():
        sizes = (large // shrink // 10, large // shrink)
        for kind in (rai.Client, rai.AsyncClient):
            times, peaks, moved = [], [], []
            for size in sizes:
                tries = [await once(kind, dialect, job, size, traced=False) for _ in range(3)]
                times.append(min(tries)[0] * 1000)
                peak, count = await once(kind, dialect, job, size, traced=True)
                peaks.append(peak / 1e6)
                moved.append(count)
            print(
                f"| {sizes[0]:,} to {sizes[1]:,} {name} | {kind.__name__} "
                f"| {times[0]:,.1f} to {times[1]:,.0f} | {peaks[0]:.2f} to {peaks[1]:.1f} "
                f"| {moved[1] / moved[0]:.0f} times |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--dialect", choices=wire.DIALECTS, default="openai")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    asyncio.run(main(**vars(parser.parse_args())))
