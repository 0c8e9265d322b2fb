"""A driver over stand-ins. It runs no user's code, so no deploy can change what it replays."""

import asyncio
from dataclasses import astuple
from datetime import timedelta
from typing import Any, cast

from temporalio import common, exceptions, workflow

from .. import Error, LimitExceeded, Message, ToolCall, ToolFinished, TransportError, Usage
from .._engine import decisions, loop, options
from .._engine.run import Run
from .._models.model import Model, Turn, past_deadline
from .._tools.definition import Form, Tool
from .._values import effects, saved
from .._values.jsontext import Json, dumps_ascii, well_formed
from ._payloads import MAX_BYTES, TOO_LARGE, fits, pack, unpack

# With these, one more turn and a batch of the largest results stay within 50 MB of history.
MAX_HISTORY_BYTES, BATCH = 10_000_000, 16


class _Tool(Tool):
    def bind(self, call: ToolCall, context: object) -> Any:
        """The real tool checks the arguments, in its activity."""


@workflow.defn(name="rai.run", sandboxed=False)
class Workflow(Model):
    """A run as Temporal sees it. Give it to a `Replayer`; `Fleet` does all else."""

    @workflow.init
    def __init__(self, job: Json) -> None:
        self._job, self._run = job, Run(options.Settings(self), saved.load(job["messages"]))
        self._run.spent = [Usage(*counts) for counts in job["spent"]]
        self._started: list[asyncio.Task[effects.Outcome]] = []
        self._held: list[ToolCall] = []

    @workflow.run
    async def run(self, job: Json) -> Json:
        run, job, limit, answer = self._run, self._job, timedelta(seconds=10), None
        try:
            job |= await workflow.execute_activity("rai.setup", start_to_close_timeout=limit)
            (self.provider, self.name), given = job["model"], job.pop("options") | {"tools": self}
            given |= {"deadline": job["until"] - workflow.time()} if job.get("until") else {}
            run.settings, steps = options.Settings(self, **given), loop.converse(run)
            while True:
                answer = await self._perform(steps.send(answer))
        except StopIteration:
            return self._report() if fits(self._report()) else {}
        except Error as error:
            report = self._report() if fits([packed := pack(error), self._report()]) else {}
            raise exceptions.ApplicationError(well_formed(packed["text"]), report, packed) from None
        except asyncio.CancelledError as cancelled:
            run.end(cancelled)
            raise

    @workflow.query
    def report(self, offset: int) -> bytes:
        return dumps_ascii(self._report())[offset : offset + MAX_BYTES].encode()

    @workflow.query
    def waiting(self) -> list[tuple[str, str, str]]:
        return [astuple(call) for call in self._held if call.id not in self._run.answers]

    @workflow.update
    def decide(self, approve: Any, results: Any) -> None:
        self._run.answers |= (made := cast(Any, self._check(approve, results))).answers
        self._held = [call for call in self._held if call.id not in {*made.approved, *made.answers}]

    @decide.validator
    def _check(self, approve: Any, results: Any) -> Any:
        held = Run(self._run.settings, [Message.assistant("", self._held)])
        return decisions.Decisions(held, approve, results)

    def _report(self) -> Json:
        spent = [astuple(usage) for usage in self._run.spent]
        return self._job | {"messages": self._run.transcript().to_json(), "spent": spent}

    async def _perform(self, step: object) -> Any:
        match step, self._started:
            case effects.Now(), _:
                return workflow.time()
            case effects.Sleep(low, high), _:
                await workflow.sleep(workflow.random().uniform(low, high))
            case effects.Call(function, arguments), _:
                return await function(*arguments)  # type: ignore[misc]
            case effects.Start(call), started:
                started.append(asyncio.create_task(self._tool(call)))
                for name, tool in self._tools.items():  # A serial call ends the batch.
                    tool.parallel = name in self._job["parallel"] and len(started) < BATCH
            case effects.Wait(), started:  # The deadline is each activity's own timeout.
                await workflow.wait_condition(started[0].done)
                return started.pop(0).result()
            case ToolFinished(), []:  # Nothing runs, so the report is the whole state.
                if not fits(job := self._report() | {"until": self._run.until}):
                    raise LimitExceeded(f"The transcript {TOO_LARGE}. Resume it on a rai.Client.")
                if workflow.info().is_continue_as_new_suggested():
                    workflow.continue_as_new(job)

    def current(self) -> dict[str, _Tool]:
        names = {call.name: call.name in self._job["parallel"] for call in self._run.waiting()}
        self._tools = {n: _Tool(Form(n, "", {}), dict, parallel=p) for n, p in names.items()}
        return self._tools

    def answer(self, turn: Turn) -> effects.Steps[Message]:
        if workflow.info().get_current_history_size() > MAX_HISTORY_BYTES:
            raise LimitExceeded("Retries have filled the run's history. Resume it as a new run.")
        done = yield effects.Call(self._act, ("rai.turn", 1, turn.messages.to_json()))
        turn.spent += [Usage(*counts) for counts in done.get("spent", ())]
        if "reply" in done:
            return saved.load(done["reply"])[0]
        if turn.until and workflow.time() >= turn.until:
            raise past_deadline()
        raise unpack(**done["error"]) if done else TransportError("The turn's worker was lost.")

    async def _tool(self, call: ToolCall) -> effects.Outcome:
        run, job, approved = self._run, self._job, False
        asked = saved.dump([Message.assistant("", [call])]), run.round, job["deps"]
        attempts = 3 if call.name in job["repeatable"] else 1
        while (done := await self._act("rai.tool", attempts, *asked, approved)).get("held"):
            unknown, began, approved = run.answers.pop(call.id), workflow.time(), True
            self._held.append(call)
            await workflow.wait_condition(lambda: call not in self._held)
            run.until = run.until and run.until + workflow.time() - began
            if run.answers.setdefault(call.id, unknown) is not unknown:
                return effects.Outcome(call, run.answers[call.id], 0)  # Denied, or answered.
        if "answer" in done:  # Without word from the activity, the `outcome_unknown` stands.
            [run.answers[call.id]] = saved.load(done["answer"])
        if "error" in done:
            raise unpack(**done["error"])
        return effects.Outcome(call, run.answers[call.id], 0)

    async def _act(self, name: str, attempts: int, *args: object) -> Any:
        """An activity's result, which is empty if its worker was lost or the deadline came."""
        left = max(self._run.until - workflow.time(), 1e-3) if self._run.until else 3e7
        retry, beat = common.RetryPolicy(maximum_attempts=attempts), timedelta(0, self._job["lost"])
        limits: Json = {"schedule_to_close_timeout": timedelta(0, left), "heartbeat_timeout": beat}
        try:
            return await workflow.execute_activity(name, args=args, retry_policy=retry, **limits)
        except exceptions.ActivityError:
            if workflow.cancellation_reason() is not None:
                raise asyncio.CancelledError from None
            return {}
