"""OpenTelemetry spans by the GenAI conventions. Needs the `otel` extra."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import isawaitable
from typing import Any, TypeVar

from . import AsyncClient, Client, Message, Model, Paused, ToolCall, ToolFinished, Usage
from ._engine.run import Run
from ._models.model import Turn
from ._values.effects import Start, Steps
from ._values.errors import missing_extra
from ._values.jsontext import Json, dumps, loads

try:
    from opentelemetry import context, trace
except ImportError as error:
    raise missing_extra("otel") from error

C = TypeVar("C", bound=Client | AsyncClient)
_PROVIDERS = {"azure": "azure.ai.openai", "codex": "openai", "gemini": "gcp.gemini"}
_PROVIDERS |= {"mistral": "mistral_ai", "xai": "x_ai"}
_TOKENS = {"input": "input", "output": "output", "cached": "cache_read.input"}
_TOKENS |= {"cache_write": "cache_write.input", "reasoning": "reasoning.output"}


def instrument(client: C, content: bool = False, tracer_provider: Any = None) -> C:
    """Trace this client and its later chats. With `content`, spans hold messages and results."""
    tracer = trace.get_tracer("rai", tracer_provider=tracer_provider)
    client._planner.wrap = lambda run, steps: _Spans(tracer, content, run).steps(run, steps)
    return client


class _Spans(Model):
    """One run's spans. None is current across a yield, where the caller's own code goes on."""

    def __init__(self, tracer: trace.Tracer, content: bool, run: Run) -> None:
        self.tracer, self.content, self.parent = tracer, content, context.get_current()
        self.model, self.open = (model := run.settings.model), dict[object, trace.Span]()
        vars(self).update({n: getattr(model, n) for n in ("provider", "name", "supports_tools")})
        provider = self.provider.removesuffix("-chat")
        self.who = {"provider.name": _PROVIDERS.get(provider, provider), "request.model": self.name}

    def steps(self, run: Run, steps: Steps[None]) -> Steps[None]:
        root, answer, kind = self.start(run, "invoke_agent", "", self.who), None, None
        self.parent = trace.set_span_in_context(root, self.parent)
        run.settings = run.settings._replace(model=self)
        try:
            while True:
                step = steps.send(answer)
                if isinstance(step, Start):
                    under = partial(partial, _under, self.tool(step.call))
                    step = step._replace(function=under(step.function), encode=under(step.encode))
                elif isinstance(step, ToolFinished) and (step.is_error or step.call in self.open):
                    self.tool(step.call)  # A call that was refused has no span yet.
                    failure = loads(step.result)["error"]["type"] if step.is_error else None
                    self.end(step.call, failure, {"tool.call.result": self.content and step.result})
                answer = yield step
        except StopIteration:
            return
        except BaseException as caught:  # A driver's own error shows here only as a close.
            if isinstance(error := run.error or caught, Paused):
                root.set_attribute("rai.paused", True)
            kind = None if isinstance(error, Paused | GeneratorExit) else type(error).__name__
            raise
        finally:
            for key in reversed([*self.open]):
                self.end(key, kind, {}, run.spent if key is run else ())

    def answer(self, turn: Turn) -> Steps[Message]:
        facts: Json = {f"request.{n}": getattr(turn, n) for n in ("max_tokens", "temperature")}
        facts |= self.who | {"request.stream": turn.stream, "output.type": turn.output and "json"}
        if self.content:
            facts["input.messages"] = dumps([*map(_message, turn.messages)])
            system = turn.instructions and dumps([{"type": "text", "content": turn.instructions}])
            facts["system_instructions"] = system
        verb, earlier = "generate_content" if self.provider == "gemini" else "chat", len(turn.spent)
        self.start(turn, verb, self.name, facts, trace.SpanKind.CLIENT)
        try:
            reply = yield from self.model.answer(turn)
        except Exception as error:
            self.end(turn, type(error).__name__, {}, turn.spent[earlier:])
            raise
        facts = {"response.finish_reasons": [why := "tool_call" if reply.tool_calls else "stop"]}
        facts["output.messages"] = self.content and dumps([_message(reply, finish_reason=why)])
        self.end(turn, None, facts, turn.spent[earlier:])
        return reply

    def tool(self, call: ToolCall) -> trace.Span:
        facts: Json = {"tool.name": call.name[:64], "tool.call.id": call.id}
        facts |= {"tool.type": "function", "tool.call.arguments": self.content and call.raw}
        return self.open.get(call) or self.start(call, "execute_tool", call.name[:64], facts)

    def start(self, key: object, verb: str, name: str, facts: Json, kind: Any = None) -> trace.Span:
        name, kind = f"{verb} {name}".strip(), kind or trace.SpanKind.INTERNAL
        given = _attributes(facts | {"operation.name": verb})
        return self.open.setdefault(key, self.tracer.start_span(name, self.parent, kind, given))

    def end(self, key: object, error: str | None, facts: Json, spent: Sequence[Usage] = ()) -> None:
        span = self.open.pop(key)
        span.set_attributes(_attributes(facts, spent) | ({"error.type": error} if error else {}))
        if error:  # Its type alone: its text may quote the prompt, or a password.
            span.set_status(trace.StatusCode.ERROR)
        span.end()


def _under(span: trace.Span, function: Callable[..., object], *arguments: object) -> Any:
    current = partial(trace.use_span, span, record_exception=False, set_status_on_exception=False)

    async def awaited(work: Any) -> object:
        with current():
            return await work

    with current():
        value = function(*arguments)
    return awaited(value) if isawaitable(value) else value


def _attributes(facts: Json, spent: Sequence[Usage] = ()) -> Json:
    for ours, theirs in _TOKENS.items() if spent else ():
        facts[f"usage.{theirs}_tokens"] = sum(getattr(usage, f"{ours}_tokens") for usage in spent)
    return {f"gen_ai.{k}": v for k, v in facts.items() if v is not None and v is not False}


def _message(message: Message, **more: str) -> Json:
    result = {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
    parts: list[Json] = [{"type": "text", "content": str(part)} for part in message.parts]
    for c in message.tool_calls:
        parts.append({"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments})
    return {"role": message.role, "parts": [result] if message.role == "tool" else parts} | more
