"""Both ends of a task queue: making a worker, and starting and following its runs."""

import json
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic

from temporalio import client, common, exceptions
from temporalio.worker import Worker

from .. import AsyncClient, Error, LimitExceeded, Response, SetupError, ToolCall, Transcript, Usage
from .._engine import options, output, run
from ._activities import Activities
from ._payloads import MAX_BYTES, TOO_LARGE, fits, unpack
from ._workflow import Workflow as Workflow


@dataclass
class Fleet(Generic[options.T]):
    """The workers of one task queue. `output` is the type of their answers, as for a client."""

    temporal: client.Client
    task_queue: str
    output: type[options.T] | None = None

    def worker(self, ai: AsyncClient, repeatable: list[str] | None = None, **more: Any) -> Worker:
        """A worker for `ai`'s runs. Only the tools named `repeatable` run again when it is lost."""
        if not isinstance(ai, AsyncClient) or ai._planner.settings.checkpoint:
            raise SetupError("A worker takes a rai.AsyncClient, without checkpoint=.")
        settings = ai._planner.under({"output": self.output} if self.output else {}).settings
        if {*(repeatable or ())} - {*settings.tools.current()}:
            raise SetupError(f"repeatable= takes a list of the names of tools, not {repeatable!r}.")
        own = Activities(ai, settings, sorted(repeatable or ()), more.pop("lost_after", 10))
        more.setdefault("graceful_shutdown_timeout", timedelta(seconds=30))
        more.setdefault("max_heartbeat_throttle_interval", timedelta(seconds=own.lost_after / 5))
        more |= {"workflows": [Workflow], "activities": [own.setup, own.turn, own.tool]}
        return Worker(self.temporal, task_queue=self.task_queue, **more)

    async def start(self, id: str, prompt: run.Prompt, deps: object = None) -> None:
        """Start a run under a new id. `deps` is JSON that replaces the worker's own."""
        (asked := run.Run(options.Settings(None))).prompt(prompt)  # type: ignore[arg-type]
        if len(json.dumps(deps)) > 10_000:  # It goes with each call.
            raise SetupError("deps= is over 10 kB of JSON. Pass the id of a record instead.")
        if not fits(job := {"messages": asked.transcript().to_json(), "deps": deps, "spent": []}):
            raise LimitExceeded(f"The prompt {TOO_LARGE}.", messages=asked.transcript())
        once: Any = {"id": id, "id_reuse_policy": common.WorkflowIDReusePolicy.REJECT_DUPLICATE}
        await self.temporal.start_workflow(Workflow.run, job, task_queue=self.task_queue, **once)

    async def result(self, id: str) -> Response[options.T]:
        """Wait for a run's answer, through any pauses, or raise its `rai.Error`."""
        handle, text = self.temporal.get_workflow_handle(id), b""
        try:
            report, error = await handle.result(), None
        except client.WorkflowFailureError as failed:
            report, error = {}, Error(f"Temporal stopped the run: {failed.cause}")
            if isinstance(failed.cause, exceptions.ApplicationError):
                report, error = failed.cause.details[0], unpack(**failed.cause.details[1])
        while not report:  # It was too large for one payload, or the run was stopped from outside.
            text += (page := await handle.query("report", len(text)))
            report = len(page) < MAX_BYTES and json.loads(text)
        messages = Transcript.from_json(report["messages"])
        spent = tuple(Usage(*counts) for counts in report["spent"])
        try:
            if error:
                raise error
            value: Any = self.output and output.Output(self.output).read(messages[-1])
        except Error as stopped:
            stopped.messages, stopped.usage = messages, sum(spent, Usage())
            raise
        return Response(messages, value, report["model"][0], report["model"][1], spent)

    async def waiting(self, id: str) -> list[ToolCall]:
        """The calls that wait for a decision now."""
        return [ToolCall(*c) for c in await self.temporal.get_workflow_handle(id).query("waiting")]

    async def decide(self, id: str, approve: Any = None, results: Any = None) -> None:
        """Approve, deny or answer waiting calls, with the arguments of `Client.resume`."""
        handle, given = self.temporal.get_workflow_handle(id), [approve or {}, results or {}]
        for _ in range(2):  # A query can see a pause one workflow task before an update can.
            try:
                return await handle.execute_update(Workflow.decide, args=given)
            except client.WorkflowUpdateFailedError as refused:
                why = getattr(refused.cause, "message", "").removeprefix("SetupError: ")
        raise SetupError(why)
