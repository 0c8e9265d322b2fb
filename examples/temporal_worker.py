"""A durable run that waits for an approval. It needs the `temporal` extra and a server:

    temporal server start-dev
    python examples/temporal_worker.py

The model is scripted unless RAI_MODEL names a real one. Here one process is both the worker and the
caller; in production, `await fleet.worker(ai).run()` is a program of its own, on many machines.
"""

import asyncio
import os
from uuid import uuid4

from temporalio.client import Client

import rai
from rai.temporal import Fleet
from rai.testing import ScriptedModel, call


@rai.tool
def find_order(customer: str) -> dict[str, int]:
    """Find a customer's latest order."""
    return {"order": 7, "euros": 40}


@rai.tool(approval=True)
def refund(order: int) -> str:
    """Refund an order in full."""
    return f"Refunded order {order}."


async def approve_everything(fleet: Fleet, run: str) -> None:
    while True:
        for waiting in await fleet.waiting(run):
            print("Approving", waiting.name, waiting.arguments)
            await fleet.decide(run, approve={waiting.id: True})
        await asyncio.sleep(0.2)


async def main() -> None:
    temporal = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    fleet = Fleet(temporal, "support")
    script = [call("find_order", customer="Ada"), call("refund", order=7), "Order 7 is refunded."]
    model = os.environ.get("RAI_MODEL") or ScriptedModel(script)
    ai = rai.AsyncClient(model, tools=[find_order, refund])
    async with ai, fleet.worker(ai, repeatable=["find_order"]):
        run = f"ticket-{uuid4()}"
        await fleet.start(run, "Refund Ada's latest order.")
        approver = asyncio.create_task(approve_everything(fleet, run))
        print((await fleet.result(run)).text)
        approver.cancel()


if __name__ == "__main__":
    asyncio.run(main())
