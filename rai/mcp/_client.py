"""A server's tools as a registry. The SDK runs in a thread of its own, apart from the caller."""

import asyncio
import re
from base64 import b64decode
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from hashlib import sha256
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from .. import File, Image, Registry, SetupError, Tool, ToolError, TransportError
from .._facades import logs, workers
from .._tools import definition, failures
from .._values.jsontext import Json, dig, dumps, loads, well_formed


class _Unknown(ToolError):
    kind = "outcome_unknown"


@dataclass(repr=False, eq=False)
class connect:
    """A `with` or `async with` block that gives an MCP server's tools as a `Registry`.

    `only` and `approval` take the server's own names. `timeout` bounds connecting and each call.
    """

    server: str | Sequence[object]
    _: KW_ONLY
    prefix: str = ""
    only: Collection[str] | None = None
    approval: definition.Approval | Collection[str] | Mapping[str, definition.Approval] = False
    timeout: float | None = 120
    env: dict[str, str] | None = None
    headers: Mapping[str, str] | None = None

    def __enter__(self) -> Registry:
        try:
            return self._open().result()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._stop.cancel()
        self._ended.result()

    async def __aenter__(self) -> Registry:
        try:
            return await asyncio.wrap_future(self._open())
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._stop.cancel()
        await asyncio.wrap_future(self._ended)

    def _open(self) -> Future[Registry]:
        ready, self._stop = Future[Registry](), Future[None]()
        ready.set_running_or_notify_cancel()
        self._ended = workers.submit(lambda: asyncio.run(self._hold(ready)))
        return ready

    async def _hold(self, ready: Future[Registry]) -> None:
        self._loop, self._tools = asyncio.get_running_loop(), dict[str, Tool]()
        try:
            for guard in (False, *_by_name(self.approval).values()):
                definition.check_options("from MCP", {"approval": guard, "timeout": self.timeout})
            with anyio.fail_after(self.timeout) as scope:
                asyncio.wrap_future(self._stop).add_done_callback(lambda _: scope.cancel())
                async with AsyncExitStack() as stack:
                    link = self._link(stack)
                    sdk = Client(link, middleware=[self._sift], validate_tool_results=False)
                    self._client = await stack.enter_async_context(sdk)
                    ready.set_result(await self._list())
                    scope.deadline = float("inf")
                    await anyio.sleep_forever()
        except Exception as error:
            if not ready.done():
                ready.set_exception(_failure(error, "Check its command or URL, env= and headers=."))

    def _link(self, stack: AsyncExitStack) -> Any:
        if isinstance(self.server, list | tuple) and self.server and not self.headers:
            program, *arguments = map(str, self.server)
            start = StdioServerParameters(command=program, args=arguments, env=self.env)
            return stdio_client(start, None)  # type: ignore[arg-type]  # It inherits our stderr.
        if self.env or not re.match(r"(?i)https?://", url := str(self.server).strip()):
            raise SetupError('connect takes ["program", ...] and env=, or a URL and headers=.')
        headers = {name: text.strip() for name, text in (self.headers or {}).items()}
        stack.push_async_exit(http := httpx2.AsyncClient(headers=headers, timeout=None))
        options: Json = {"max_sse_event_size": 2**27, "keep_open_on_network_error": True}
        return streamable_http_client(url, http_client=http, **options)

    async def _list(self) -> Registry:
        cursor, pages = None, 0
        while cursor := (await self._client.list_tools(cursor=cursor)).next_cursor:
            if (pages := pages + 1) == 1000:
                raise SetupError("The MCP server's list of tools goes on past 1,000 pages.")
        only = self._tools if self.only is None else _by_name(self.only)
        # A misspelt name in approval= would leave the real tool unguarded.
        if missing := {*only, *filter(None, _by_name(self.approval))} - {*self._tools}:
            raise SetupError(f"The MCP server has no usable {missing}. It has {[*self._tools]}.")
        return Registry(tool for name, tool in self._tools.items() if name in only)

    async def _sift(self, request: Any, send: Any) -> Json:
        """Take the tools from a raw page, since the SDK refuses all of it for one bad schema."""
        page: Json = await send(request)
        if request.method == "tools/list":
            page["tools"] = [*filter(None, map(self._adopt, page["tools"]))]
        return page

    def _adopt(self, entry: Json) -> Json | None:
        own, guards = entry["name"], _by_name(self.approval)
        name = f"{self.prefix.removesuffix('_')}_{own}" if self.prefix else own
        if not re.fullmatch(definition.NAME, name):
            # It depends on no other tool's name, so a saved call never comes to mean another tool.
            plain = re.sub(r"[^\w-]|^(?=[\d-])", "_", name, flags=re.ASCII)
            name = f"{plain[:55]}_{sha256(name.encode()).hexdigest()[:8]}"
        options = {"approval": guards.get(own, guards.get(None, False)), "timeout": self.timeout}
        options["parallel"] = dig(entry, "annotations", "readOnlyHint") is True
        about, schema = entry.get("description", ""), entry.get("inputSchema", {})
        try:
            tool = Tool.from_schema(name, about, schema, partial(self._call, own), **options)
        except SetupError as error:
            logs.log.warning("An MCP tool is left out. %s", error)
            return None
        self._tools[own] = tool
        return {"name": own, "inputSchema": schema | {"type": "object"}}

    async def _call(self, name: str, arguments: Json) -> object:
        if self._stop.done() or self._ended.done():
            raise ToolError("The connection to the MCP server is closed, so the tool did not run.")
        arguments = loads(well_formed(dumps(arguments)))  # A lone surrogate ends the SDK's link.
        work = asyncio.run_coroutine_threadsafe(self._client.call_tool(name, arguments), self._loop)
        try:
            result = await asyncio.wrap_future(work)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
                raise ToolError(failures.message(error)) from None
            why = _failure(error, "The outcome is unknown: it may or may not have taken effect.")
            logs.log.error("Tool %r failed. %s", name, why)
            raise _Unknown(why) from None
        parts = [_part(getattr(block, "resource", block)) for block in result.content]
        text = [part for part in parts if isinstance(part, str)]
        if result.structured_content is not None and not text:
            parts, text = [data := dumps(result.structured_content), *parts], [data]
        if result.is_error:
            raise ToolError("\n".join(text) or "The tool failed and gave no reason.")
        return "\n".join(text) if parts == text else parts


def _by_name(given: Any) -> Mapping[Any, Any]:
    """An option's value for each name. The key `None` stands for all."""
    if isinstance(given, Collection) and not isinstance(given, Mapping):
        return dict.fromkeys([given] if isinstance(given, str) else given, True)
    return given if isinstance(given, Mapping) else {None: given}


def _failure(error: Any, advice: str) -> Exception:
    while hasattr(error, "exceptions"):
        error = error.exceptions[0]
    # Other libraries' messages may quote a header.
    why = f": {failures.message(error)}" if isinstance(error, MCPError | OSError) else ""
    failed = TransportError(f"The MCP server failed ({type(error).__name__}{why}). {advice}")
    return error if isinstance(error, SetupError) else failed


def _part(block: Any) -> object:
    if isinstance(block, types.TextContent | types.TextResourceContents):
        return block.text
    kind = block.mime_type if str(block.mime_type).startswith("text/") else ""
    with suppress(ValueError):  # Only text and formats known by their bytes: providers refuse more.
        file = File(b64decode(getattr(block, "data", None) or getattr(block, "blob", "")), kind)
        return Image(file.data) if file.media_type.startswith("image/") else file
    return f"[Not shown: {getattr(block, 'uri', 'content')} of type {block.mime_type}]"
