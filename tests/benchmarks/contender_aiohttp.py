"""rai in the benchmark, on its optional aiohttp transport."""

import runpy
from pathlib import Path

from rai.transports import AiohttpTransport

base = runpy.run_path(str(Path(__file__).with_name("contender.py")))


def run_async(url, tools):
    return base["run_async"](url, tools, AiohttpTransport())


def stream_async(url, tools):
    return base["stream_async"](url, tools, AiohttpTransport())
