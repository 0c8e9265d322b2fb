"""A registry as an MCP server. Each call is a resumed transcript, so the engine's rules hold."""

import json
from contextlib import nullcontext
from typing import Any
from uuid import uuid4

import anyio
from mcp import stdio_server, types
from mcp.server import Server

from .. import AsyncClient, Image, Message, Paused, SetupError, ToolCall
from .._engine.options import Tools
from .._engine.run import failure
from .._facades.logs import log
from .._tools import Toolset
from ..testing import ScriptedModel


def server(tools: Tools, *, name: str = "rai", deps: object = None) -> Server[Any]:
    """The SDK's server for these tools. Nobody can approve a call, so one that needs it fails."""
    current, serial = Toolset(tools).current, anyio.Lock()
    if held := [t.name for t in current().values() if t.approval is True or not t.handler]:
        raise SetupError(f"Leave out tools that need approval or have no handler: {held}.")

    async def on_list(*_: object) -> types.ListToolsResult:
        rows = [(t.name, t.description, t.schema | {"type": "object"}) for t in current().values()]
        listed = [types.Tool(name=n, description=d, input_schema=s) for n, d, s in rows]
        return types.ListToolsResult(tools=listed)

    async def on_call(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        call = ToolCall(uuid4().hex, asked.name, json.dumps(asked.arguments))
        tool, model = current().get(call.name), ScriptedModel(["Done."])
        model.provider = model.name = "mcp"
        client, past = AsyncClient(model, deps=deps), [Message.assistant("", [call])]
        try:
            async with serial if tool and not tool.parallel else nullcontext():
                answer = (await client.resume(past, tools=current().values())).messages[1]
        except Paused:
            answer = failure(call, "denied", "This call needs approval, so it did not run.")
        except Exception:  # The SDK would send the text of an approval function's exception.
            log.exception("The MCP call of %r failed.", call.name)
            answer = failure(call, "tool_error", "The server failed to handle the call.")
        return types.CallToolResult(content=[*map(_block, answer.parts)], is_error=answer.is_error)

    return Server(name, on_list_tools=on_list, on_call_tool=on_call)


def serve(tools: Tools, *, name: str = "rai", deps: object = None) -> None:
    """Run `server(tools)` on standard input and output, until its client leaves."""

    async def main(made: Server[Any]) -> None:
        async with stdio_server() as (read, write):
            await made.run(read, write, made.create_initialization_options())

    anyio.run(main, server(tools, name=name, deps=deps))


def _block(part: Any) -> types.ContentBlock:
    if isinstance(part, str):
        return types.TextContent(text=part)
    if isinstance(part, Image):
        return types.ImageContent(data=part.base64(), mime_type=part.media_type)
    file = types.BlobResourceContents(uri="rai:file", blob=part.base64(), mime_type=part.media_type)
    return types.EmbeddedResource(resource=file)
