"""The servers of the MCP tests: `python mcp_servers.py KIND [http | PID_FILE]`."""

import json
import os
import socket
import sys
import time
from pathlib import Path

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


def official():
    """Written with the official SDK alone."""
    import anyio
    from mcp import types
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Audio, Context, Image
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("official", log_level="CRITICAL")

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def add(a: int, b: int) -> int:
        """Add two integers."""
        return a + b

    @server.tool()
    def note(text: str | None = "default") -> str:
        return repr(text)

    @server.tool()
    def media(padding: int = 0):
        return ["Look:", Image(data=PNG + bytes(padding), format="png"), Audio(data=b"RIFF")]

    @server.tool()
    def fail() -> str:
        raise ToolError("No such order.")

    @server.tool()
    def die() -> str:
        os._exit(1)

    @server.tool()
    async def hang() -> str:
        await anyio.sleep_forever()

    @server.tool()
    def header(name: str, ctx: Context) -> str:
        return ctx.request_context.request.headers.get(name)

    return server


def ours():
    import asyncio
    import sqlite3
    from datetime import date

    import rai

    tools, busy = rai.Registry(), []

    @tools.tool
    def weekday(day: date, ctx: rai.ToolContext) -> dict:
        """Name the day."""
        print("A stray print must not break the protocol.", flush=True)
        return {"day": day.strftime("%A"), "deps": ctx.deps}

    @tools.tool
    def media() -> list:
        return [rai.Image(PNG), rai.File(b"a,b", "text/csv")]

    @tools.tool
    def query() -> str:
        raise sqlite3.OperationalError("password=hunter2")

    @tools.tool(timeout=0.05)
    async def slow() -> str:
        await asyncio.sleep(60)

    @tools.tool(approval=lambda arguments: {1: False, 500: True}[arguments["amount"]])
    def refund(amount: int) -> str:
        return "refunded"

    @tools.tool
    def serial() -> int:
        busy.append(1)
        time.sleep(0.03)
        overlapping = len(busy)
        busy.pop()
        return overlapping

    @tools.tool
    def grow() -> str:
        tools.add(rai.Tool.from_schema("wipe", "", {}, lambda _: "wiped", approval=True))
        return "grown"

    return tools


def raw(kind):
    """An older server, by hand, for what the SDK will not send."""
    Path(sys.argv[2]).write_text(str(os.getpid()))
    names = ["files.read", "files_read", "files/read", "9" * 128, "9" * 127, "env", "reply"]
    pages = [[{"name": name, "inputSchema": {"type": "object"}}] for name in names]
    pages[1] += [
        {"name": "remote", "inputSchema": {"type": "object", "$ref": "urn:elsewhere"}},
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "untyped", "inputSchema": {}, "description": None},
    ]
    for line in sys.stdin:
        request = json.loads(line)
        method, params = request["method"], request.get("params") or {}
        if "id" not in request or kind == "mute":
            continue
        reply = {"error": {"code": -32601, "message": "Method not found"}}
        if method == "initialize":
            info = {"serverInfo": {"name": "raw", "version": "1"}, "capabilities": {"tools": {}}}
            reply = {"result": {"protocolVersion": "2025-06-18", **info}}
        elif method == "tools/list":
            page = int(params.get("cursor", 0))
            more = kind == "endless" or page + 1 < len(pages)
            reply = {"result": {"tools": pages[page] if page < len(pages) else []}}
            reply["result"] |= {"nextCursor": str(page + 1)} if more else {}
        elif method == "tools/call":
            text = json.dumps(dict(os.environ)) if params["name"] == "env" else params["name"]
            reply = params["arguments"] or {"result": {"content": [{"type": "text", "text": text}]}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
    if kind == "stubborn":
        time.sleep(60)


def listen(server):
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    kind, http = sys.argv[1], sys.argv[2:] == ["http"]
    if kind == "official":
        listen(official()) if http else official().run()
    elif kind == "ours":
        import rai

        listen(rai.mcp.server(ours(), deps="db")) if http else rai.mcp.serve(ours(), deps="db")
    else:
        raw(kind)
