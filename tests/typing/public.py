"""Checked by mypy and pyright, never run. Each ignore must be needed, or the check fails."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from typing_extensions import assert_type

import rai
from rai.transports import AiohttpTransport, HttpxTransport, RequestsTransport

registry = rai.Registry()


@dataclass
class Trip:
    city: str


@rai.tool
def add(a: int, b: int = 1) -> int:
    return a + b


@registry.tool(approval=lambda arguments: arguments["n"] > 1, timeout=5)
async def find(n: int, ctx: rai.ToolContext[Trip]) -> list[str]:
    assert_type(ctx.deps, Trip)
    return [ctx.deps.city] * n


class Shop:
    @rai.tool
    def price(self, item: str) -> float:
        return len(item)


async def tools(ctx: rai.ToolContext[Trip]) -> None:
    assert_type(add(1, b=2), int)
    assert_type(await find(1, ctx), list[str])
    assert_type(Shop().price("tea"), float)
    assert_type(add.schema, dict[str, Any])
    add("1")  # type: ignore[arg-type]
    Shop().price(1)  # type: ignore[arg-type]


def sync() -> None:
    client = rai.Client(
        "openai:any", tools=[add, registry, Shop().price], transport=RequestsTransport()
    )
    assert_type(client.generate("Go"), rai.Response[Any])
    assert_type(client.generate("Go", output=Trip).output, Trip)
    assert_type(client.generate("Go", output=list[Trip]).output, list[Trip])
    assert_type(client.generate("Go", output=Trip | None).output, Trip | None)
    assert_type(client.generate("Go", output=Literal["a", "b"]).output, Literal["a", "b"])
    assert_type(client.generate_once("Go", output=Trip).output, Trip | None)
    assert_type(client.resume([], approve={"id": True}, output=int).output, int)
    assert_type(client.call_tool(["Go", rai.Image(b"")], add), dict[str, Any])
    assert_type(client.chat().generate("Go", output=Trip).output, Trip)
    assert_type(client.map(["Go"], output=Trip), list[rai.Response[Trip] | rai.Error])
    assert_type(client.map(["Go"], tool=add), list[dict[str, Any] | rai.Error])
    with client.stream("Go", output=Trip) as stream:
        assert_type(next(iter(stream)), rai.Event)
        assert_type(stream.text(), Iterator[str])
        assert_type(stream.response.output, Trip)
        assert_type(stream.messages[1:] + stream.messages, rai.Transcript)
    client.generate("Go", max_token=1)  # type: ignore[call-arg]
    client.generate("Go", timeout="1")  # type: ignore[arg-type]
    rai.Client(transport=HttpxTransport())  # type: ignore[arg-type]


async def asynchronous() -> None:
    client = rai.AsyncClient(rai.testing.ScriptedModel(["Hi"]), transport=AiohttpTransport())
    assert_type((await client.generate("Go", output=Trip)).output, Trip)
    assert_type(await client.call_tool("Go", add), dict[str, Any])
    assert_type((await client.chat().resume(output=Trip)).output, Trip)
    assert_type(await client.map(["Go"], output=int), list[rai.Response[int] | rai.Error])
    async with client.stream("Go", output=Trip) as stream:
        assert_type(stream.text(), AsyncIterator[str])
        assert_type(stream.response.output, Trip)
