"""One tool of every kind. Each call carries a serial number `n`, by which the ledger knows it."""

import asyncio

import rai

TIMEOUT = 5
THRESHOLD = 500
PNG = rai.Image(b"\x89PNG not much of a picture")


def _result(order):
    if order.ending == "raises":
        raise LookupError(f"no account {order.n}")
    if order.ending == "refuses":
        raise rai.ToolError(f"no funds {order.n}")
    if order.ending == "interrupted":
        raise KeyboardInterrupt
    text = f"paid {order.n}"
    return {"text": text, "media": [text, PNG], "unencodable": object()}[order.ending]


def _make(name, is_async, **options):
    def plain(n: int, amount: int, ctx: rai.ToolContext):
        order = ctx.deps.enter(n, name, amount)
        order.gate.result()
        return _result(order)

    async def awaited(n: int, amount: int, ctx: rai.ToolContext):
        order = ctx.deps.enter(n, name, amount)
        if not order.gate.done():
            await asyncio.wrap_future(order.gate)
        return _result(order)

    return rai.tool(name=name, **options)(awaited if is_async else plain)


def _large(arguments):
    return arguments["amount"] > THRESHOLD


_SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "amount": {"type": "integer"}},
    "required": ["n", "amount"],
    "additionalProperties": False,
}
TOOLS = [
    _make("plain", False),
    _make("plain_parallel", False, parallel=True),
    _make("plain_timed", False, timeout=TIMEOUT),
    _make("plain_flagged", False, approval=True),
    _make("plain_checked", False, approval=_large, parallel=True, timeout=TIMEOUT),
    _make("async", True),
    _make("async_serial", True, parallel=False),
    _make("async_timed", True, timeout=TIMEOUT),
    _make("async_flagged", True, approval=True),
    _make("async_checked", True, approval=_large),
    rai.Tool.from_schema("outside", "Has no handler.", _SCHEMA),
]
NAMES = [tool.name for tool in TOOLS]
SERIAL = {"plain", "plain_timed", "plain_flagged", "async_serial"}
REGISTRY = rai.Registry(TOOLS)
