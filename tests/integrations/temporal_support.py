"""A Temporal dev server and worker processes. `python -m` this module to be such a worker."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from temporalio.client import Client

import rai
from rai.temporal import Fleet
from rai.testing import ScriptedModel, call

ROOT = Path(__file__).resolve().parents[2]


@contextmanager
def process(*command, **options):
    with subprocess.Popen(command, cwd=ROOT, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def dev_server(home, *settings):
    """Yields the process and address of a server that keeps its state in memory."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    command = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    command += [f"--dynamic-config-value={setting}" for setting in settings]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    quiet["env"] = {"PATH": os.environ["PATH"], "HOME": str(home)}
    with process(*command, **quiet) as server:
        ask = ["temporal", "workflow", "list", f"--address={address}"]
        limit = time.monotonic() + 60
        while subprocess.run(ask, **quiet).returncode:
            assert server.poll() is None and time.monotonic() < limit, "the server did not start"
            time.sleep(0.1)
        yield server, address


def say_ready():
    """Tell the parent, which reads one line, and send all later output to standard error.

    Temporal's core writes its warnings to standard output, and a write to a full pipe blocks.
    """
    print("ready", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def in_order(*replies):
    """A model whose reply depends on the transcript alone, so that any worker can give it."""

    def reply(turn):
        said = replies[sum(message.role == "assistant" for message in turn.messages)]
        return said(turn) if callable(said) else said

    return ScriptedModel(reply)


async def serve(address, queue, journal):
    def note(name):
        with open(journal, "a") as file:
            print(name, os.getpid(), file=file)
        return Path(journal).read_text().split().count(name)

    def reserve() -> int:
        return note("reserve")

    def charge() -> int:
        note("charge")
        time.sleep(600)

    async def lookup() -> int:
        if note("lookup") == 1:
            await asyncio.sleep(600)
        return 7

    def ship() -> int:
        return note("ship")

    middle = queue.rpartition("-")[2]

    def second_turn(turn):
        if middle == "turn" and note("turn") == 1:
            time.sleep(600)
        return call("reserve", wrong=1) if middle == "turn" else call(middle)

    model = in_order(call("reserve"), second_turn, call("ship"), "Done.")
    ai = rai.AsyncClient(model, tools=[reserve, charge, lookup, ship])
    worker = Fleet(await Client.connect(address), queue).worker(
        ai, ["lookup"], lost_after=2, max_cached_workflows=0
    )
    say_ready()
    await worker.run()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
