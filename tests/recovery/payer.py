"""A program to interrupt or kill: `payer.py CLIENT TOOL URL [timeout]`.

It goes on from checkpoint.json if that is there. The payment of 2 never returns.
"""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import rai

kind, flavour, url, *timeout = sys.argv[1:]
saved = Path("checkpoint.json")
# A shell that starts tests in the background has its children ignore SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)


def book(n):
    with open("ledger", "a") as ledger:
        ledger.write(str(n))
    if n == 2:
        print("hanging")
    return 600 if n == 2 else 0


def plain(n: int):
    time.sleep(book(n))
    return f"paid {n}"


async def awaited(n: int):
    await asyncio.sleep(book(n))
    return f"paid {n}"


def checkpoint(transcript):
    Path("next.json").write_text(transcript.to_json())
    os.replace("next.json", saved)


def settled(result):
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


pay = rai.tool(name="pay", parallel=False, timeout=float(timeout[0]) if timeout else None)
tools = [pay({"plain": plain, "async": awaited}[flavour])]
client = getattr(rai, kind)("anthropic:test-model", base_url=url, tools=tools)
past = rai.Transcript.from_json(saved.read_text()) if saved.exists() else None
chat = client.chat(past, checkpoint=checkpoint)
try:
    print(settled(chat.resume() if past else chat.generate("Pay all three.")).text)
except KeyboardInterrupt:
    print("interrupted")
    print(settled(chat.generate("Stop. What was paid?")).text)
