"""Runs a second on one Temporal worker and on two: `python -m tests.benchmarks.temporal_fleet`.

Each run is a turn, a tool and a second turn, on a scripted model. Every case gets a new dev server
(`temporal` on PATH) and new worker processes. The clock covers starting all runs and reading all
their results. `--latency` makes the tool wait, as a real model or tool would, and `--slots` sets
each worker's activity slots. CPU seconds are read from /proc, so this needs Linux.

Use a quiet machine. A starved server can drop an activity, whose run then waits out `lost_after`.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from temporalio.client import Client

import rai
from rai.temporal import Fleet
from rai.testing import call
from tests.integrations.temporal_support import dev_server, in_order, process, say_ready


async def serve(options):
    async def double(n: int) -> int:
        await asyncio.sleep(options.latency)
        return 2 * n

    model = in_order(
        lambda turn: call("double", n=int(turn.messages[0].text)),
        lambda turn: turn.messages[-1].text,
    )
    fleet = Fleet(await Client.connect(options.serve), "bench")
    ai = rai.AsyncClient(model, tools=[double])
    worker = fleet.worker(ai, max_concurrent_activities=options.slots)
    say_ready()
    await worker.run()


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def load(address, runs):
    fleet, gate = Fleet(await Client.connect(address), "bench"), asyncio.Semaphore(20)

    async def start(n):
        async with gate:
            await fleet.start(f"run-{n}", str(n))

    async def check(n):
        async with gate:
            text = (await fleet.result(f"run-{n}")).text
            assert text == str(2 * n), f"run-{n} gave {text}"

    await asyncio.gather(*map(start, range(runs)))
    await asyncio.gather(*map(check, range(runs)))


def measure(count, options):
    with ExitStack() as stack:
        server, address = stack.enter_context(dev_server(stack.enter_context(TemporaryDirectory())))
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--serve", address]
        workers = [
            stack.enter_context(process(*command, stdout=subprocess.PIPE)) for _ in range(count)
        ]
        assert all(worker.stdout.readline() for worker in workers)
        pids = [server.pid, *(worker.pid for worker in workers)]
        before, began = [*map(cpu_seconds, pids)], time.perf_counter()
        asyncio.run(load(address, options.runs))
        seconds = time.perf_counter() - began
        used = [cpu_seconds(pid) - earlier for pid, earlier in zip(pids, before, strict=True)]
    print(
        f"{count} worker(s): {options.runs} runs in {seconds:.1f} s, "
        f"{options.runs / seconds:.1f} runs/s; CPU: server {used[0]:.1f} s, "
        f"workers {' + '.join(f'{each:.1f}' for each in used[1:])} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--latency", type=float, default=0, help="seconds that the tool takes")
    parser.add_argument("--slots", type=int, default=100, help="Temporal's default is 100")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        asyncio.run(serve(options))
    else:
        for count in options.workers:
            measure(count, options)
