"""Serve a function over MCP, and let a model use it from another process.

Needs the `mcp` extra. The model is scripted unless RAI_MODEL is set.
"""

import os
import sys

import rai
from rai.testing import ScriptedModel, call


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


if sys.argv[1:] == ["serve"]:
    rai.mcp.serve([add])
else:
    script = [call("add", a=17, b=25), lambda request: f"It is {request.messages[-1].text}."]
    model = os.environ.get("RAI_MODEL") or ScriptedModel(script)
    with rai.mcp.connect([sys.executable, __file__, "serve"]) as tools:
        print(rai.Client(model, tools=tools).generate("What is the sum of 17 and 25?").text)
