"""The activities: slices of a run on the ordinary driver. Only they see keys and users' code."""

import asyncio
from dataclasses import astuple, dataclass
from typing import Any

from temporalio import activity

from .. import AsyncClient, Error, Event, LimitExceeded, Paused, TurnFinished
from .._engine import calls, decisions, loop, options
from .._engine.run import Run, failure
from .._facades.planner import Plan
from .._values import effects, saved
from .._values.jsontext import Json
from ._payloads import TOO_LARGE, fits, pack


@dataclass(repr=False)
class Activities:
    ai: AsyncClient
    settings: options.Settings
    repeatable: list[str]
    lost_after: float

    @activity.defn(name="rai.setup")
    async def setup(self) -> Json:
        """All that the workflow knows of this worker. A call that may wait holds back the rest."""
        model, tools = self.settings.model, self.settings.tools.current().values()
        names = "max_tool_rounds", "max_result_chars", "max_retries", "deadline"
        return {"model": [model.provider, model.name], "lost": self.lost_after} | {
            "options": {name: getattr(self.settings, name) for name in names},
            "parallel": [t.name for t in tools if t.parallel and t.handler and not t.approval],
            "repeatable": self.repeatable,
        }

    @activity.defn(name="rai.turn")
    async def turn(self, messages: str) -> Json:
        run = Run(self.settings._replace(deadline=None, max_retries=0), saved.load(messages))
        done = await self._drive(run, loop.converse(run))
        if not fits(done := done or {"reply": saved.dump(run.messages[-1:])}):
            done = {"error": pack(LimitExceeded(f"The reply {TOO_LARGE}. Lower max_tokens=."))}
        return done | {"spent": [astuple(usage) for usage in run.spent]}

    @activity.defn(name="rai.tool")
    async def tool(self, asked: str, round: int, deps: Any, approved: bool) -> Json:
        settings = self.settings if deps is None else self.settings._replace(deps=deps)
        run = Run(settings, saved.load(asked))
        [call], run.round = run.calls, round
        decided = decisions.Decisions(run, {call.id: True} if approved else None, None)
        done = await self._drive(run, calls.Round(run, settings.tools.current(), decided).steps())
        if not fits(answer := saved.dump(run.answers.values())):
            why = f"The tool did run, but its result {TOO_LARGE}."
            answer = saved.dump([failure(call, "tool_result_encoding", why)])
        return done | ({"answer": answer} if run.answers else {"held": type(run.error) is Paused})

    async def _drive(self, run: Run, steps: effects.Steps[None]) -> Json:
        """Take at most one turn. An error is returned, as Temporal would record a raised one."""
        steps = loop.watched(steps, hook, Event) if (hook := run.settings.on_event) else steps
        pulse = asyncio.create_task(self._beat())
        try:
            async with self.ai._runner.stream(Plan(run, steps)) as stream:
                await anext((None async for event in stream if type(event) is TurnFinished), None)
        except Error as error:
            return {"error": pack(error)}
        except (Exception, SystemExit) as error:
            calls.log.exception("An exception ends the run %r.", activity.info().workflow_id)
            return {"error": pack(Error(f"{type(error).__name__} ended the run; see the logs."))}
        finally:
            pulse.cancel()
        return {}

    async def _beat(self) -> None:
        while await asyncio.sleep(self.lost_after / 5, result=True):
            activity.heartbeat()
