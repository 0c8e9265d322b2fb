"""Each stated limit, met in a process that has 640 MiB of address space and a minute."""

import zlib
from itertools import chain, repeat
from pathlib import Path

import pytest

from tests.support.server import serving
from tests.support.wire import Call, Provider, Raw, sse

CAPPED = Path(__file__).with_name("capped.py")
TOO_LARGE = "LimitExceeded with 1 message: The reply is larger than 128 MiB."
TOO_LONG = "more than 100,000 lines"
FILL = b"x" * 2**16


def endless(start, piece=FILL, **fields):
    return Raw(chain([start], repeat(piece)), **fields)


def zipped(start):
    """An endless gzip body, each kilobyte of which expands to a megabyte."""
    packer = zlib.compressobj(wbits=31)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    piece = packer.compress(FILL * 16) + packer.flush(zlib.Z_FULL_FLUSH)
    return endless(head, piece * 64, headers={"content-encoding": "gzip"})


def deltas():
    return endless(b"", sse([{"choices": [{"index": 0, "delta": {"content": FILL.decode()}}]}]))


CASES = {
    "body": (False, lambda: endless(b'{"a": "'), TOO_LARGE),
    "zipped body": (False, lambda: zipped(b'{"a": "'), TOO_LARGE),
    "error body": (False, lambda: endless(b"", status=500), "ProviderError with 1 message"),
    "events": (True, deltas, TOO_LARGE),
    "line": (True, lambda: endless(b"data: "), "longer than 32 MiB"),
    "zipped line": (True, lambda: zipped(b"data: "), "longer than 32 MiB"),
    "event of short lines": (True, lambda: endless(b"", b"data: x\n" * 8192), TOO_LONG),
    "nested arguments": (
        False,
        lambda: Call("search", '{"query": ' + "[" * 10**6 + "]" * 10**6 + "}"),
        "nested more than 100 levels",
    ),
    "long result": (
        False,
        lambda: Call("fetch", {"what": "text"}),
        "49,600,000 of 50,000,000 characters are missing",
    ),
    "endless result": (False, lambda: Call("fetch", {"what": "endless"}), "endless"),
    "heavy result": (False, lambda: Call("fetch", {"what": "media"}), "more than 64 MiB"),
}
# What a tool is given or gives back passes through no transport, so one client shows it.
RUNS = [("sync", case) for case in CASES] + [("async", case) for case in list(CASES)[:7]]


@pytest.mark.parametrize(("mode", "case"), RUNS)
def test_input_past_a_limit_is_refused_in_bounded_memory(spawn, mode, case):
    streams, reply, expected = CASES[case]
    with serving(Provider("openai-chat", reply(), "Done.").answer) as url:
        # glibc reserves 64 MiB of address space for each thread's arena.
        process = spawn(CAPPED, mode + "-stream" * streams, url, MALLOC_ARENA_MAX="1")
        said = process.communicate(timeout=60)[0]
    assert expected in said and process.returncode == 0, said[-1000:]
