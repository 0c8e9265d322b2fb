"""What must hold whenever a run stops, judged from the ledger and not from the engine's state."""

import json

import rai
from tests.simulation.provider import complaints
from tests.simulation.world import serial_of
from tests.support import wire


class Broken(Exception):
    """An invariant does not hold."""


def require(holds, what, *evidence):
    if not holds:
        raise Broken(what, *evidence)


def only_rightful_runs(world):
    """Invariant 1."""
    require(not world.crimes, "a tool ran when it must not", world.crimes)
    for order in world.orders:
        if order.starts or order.runs:
            require(order.runs <= order.starts == 1, "a tool ran twice", order)
            require(not order.flaw, "a tool ran unvalidated", order)
            require(order.usable, "a tool ran from an unusable reply", order)


def reopened(transcript):
    """The transcript as another process would get it."""
    again = rai.Transcript.from_json(transcript.to_json())
    require(again == transcript, "JSON changed the transcript", transcript)
    return again


def truthful(world, transcript, *, whole, seen):
    """Invariant 2. A checkpoint may lag behind what the engine heard, so it is not `whole`."""
    calls = [call for message in transcript for call in message.tool_calls]
    answers = {m.tool_call_id: m for m in transcript if m.role == "tool"}
    require(len({call.id for call in calls if call.id}) == len(calls), "ids are not unique", calls)
    told = {serial_of(call): answers.get(call.id) for call in calls}
    for order in world.orders:
        if order.n not in told:
            require(not order.starts, "a call that ran is not in the transcript", order)
            continue
        require(order.usable, "an unusable reply is in the transcript", order)
        answer = told[order.n]
        kind = "waiting" if answer is None else "result"
        if answer and answer.is_error:
            kind = json.loads(answer.text)["error"]["type"]
        seen[f"answer: {kind}"] += 1
        order.heard &= whole or kind != "outcome_unknown"
        true = _is_true(kind, answer, order)
        require(true, "the transcript is not truthful", kind, answer and answer.text, order)
    require(not world.provider.complaints, "a request was wrong", world.provider.complaints)
    require(all(reply.closed for reply in world.provider.opened), "a connection was left open")


def _is_true(kind, answer, order):
    if kind == "result" and answer.text == f"given {order.n}":
        return order.supplied and not order.starts
    if kind == "result":
        return order.runs == 1 and answer.text == f"paid {order.n}"
    return {
        "waiting": not order.starts,
        "not_run": not order.starts,
        "denied": order.denied and not order.starts,
        "tool_argument_validation": order.flaw,
        "tool_error": order.runs == 1 and order.ending in ("raises", "refuses"),
        "tool_result_encoding": order.runs == 1 and order.ending == "unencodable",
        "tool_timeout": order.late,
        "outcome_unknown": order.announced and not order.heard,
    }[kind]


def asks_for_every_decision(world, transcript, asked):
    answered = {message.tool_call_id for message in transcript}
    calls = [call for message in transcript for call in message.tool_calls]
    orders = {call: world.orders[serial_of(call)] for call in calls if call.id not in answered}
    due = [c for c, o in orders.items() if not o.flaw and (o.guarded or o.name == "outside")]
    require(list(asked) == due, "a pause names the wrong calls", asked, due)


def nothing_lost(before, after):
    rest = iter(after)
    require(all(message in rest for message in before), "a message was lost", before, after)


class _Judge:
    def send(self, request):
        dialect = wire.dialect_of(request.url)
        found = complaints(dialect, request.body, json.loads(request.body))
        require(not found, "a request was wrong", found)
        return wire.Reply(wire.Raw(wire.WORDINGS[dialect](wire.Say("Yes."), False)), lambda _: ())


_JUDGES = [rai.Client(f"{d}:test-model", api_key="key", transport=_Judge()) for d in wire.DIALECTS]


def every_dialect_accepts(transcript):
    """The rest of invariant 2."""
    for client in _JUDGES:
        client.generate(transcript + [rai.Message.user("Is that all?")])  # noqa: RUF005
