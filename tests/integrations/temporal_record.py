"""Print a history for the replay test: `python -m tests.integrations.temporal_record`.

When that test fails, a change would strand the runs that are in flight at an upgrade. Put the
change behind `workflow.patched`, and save a second history beside the first.
"""

import asyncio
import json
import sys
from tempfile import TemporaryDirectory

from temporalio.client import Client

import rai
from rai.temporal import Fleet
from rai.testing import call
from tests.integrations.temporal_support import dev_server, in_order

# They name the machine, or say nothing that a replay needs.
DROPPED = {"identity", "workerVersion", "binaryChecksum", "stackTrace", "normalName"}


async def look(n: int) -> int:
    return n


@rai.tool(approval=True)
def pay(euros: int) -> str:
    return "Paid."


async def record(address):
    failures = [rai.RateLimited("Busy.", retryable=True, retry_after=0.01)]

    def once_busy(turn):
        if failures:
            raise failures.pop()
        return [call("pay", euros=5), call("pay", euros=500)]

    model = in_order([call("look", n=1), call("look", n=2), call("look")], once_busy, "Done.")
    fleet = Fleet(await Client.connect(address), "saved")
    ai = rai.AsyncClient(model, tools=[look, pay], deadline=60)
    async with fleet.worker(ai, ["look"], max_cached_workflows=0):
        await fleet.start("saved", "Go.")
        for verdict in (True, "Too much."):
            while not (calls := await fleet.waiting("saved")):
                await asyncio.sleep(0.05)
            await fleet.decide("saved", {calls[0].id: verdict})
        await fleet.result("saved")
    return (await fleet.temporal.get_workflow_handle("saved").fetch_history()).to_json()


if __name__ == "__main__":
    with TemporaryDirectory() as home, dev_server(home) as (_, address):
        text = asyncio.run(record(address))
    history = json.loads(text, object_hook=lambda o: {k: o[k] for k in o if k not in DROPPED})
    events = ",\n".join(json.dumps(event, separators=(",", ":")) for event in history["events"])
    sys.stdout.write(f'{{"events":[\n{events}\n]}}\n')
