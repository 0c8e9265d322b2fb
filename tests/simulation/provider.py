"""A provider that makes up its replies and its faults, and records what each call deserves."""

import json
from concurrent.futures import Future
from dataclasses import dataclass

import rai
from tests.simulation.tools import NAMES, THRESHOLD
from tests.support import wire
from tests.support.rules import RULES

ENDINGS = ["text"] * 14 + ["media", "unencodable", "raises", "raises", "refuses", "interrupted"]
FLAWS = ["name", "type", "missing", "extra", "broken", "array"]
FAULTS = ["status", "unreachable", "cut", "cut", "in_200", "length", "refusal", "empty", "slow"]
# Counting from a stream's end, the event after which the reply is known to be whole.
VERDICT = {"openai-chat": 3, "openai": 1, "anthropic": 2, "gemini": 1}
OPEN = Future()
OPEN.set_result(None)


@dataclass
class Order:
    """A call that the model made, and what became of it."""

    n: int
    name: str
    amount: int
    flaw: str | None
    ending: str
    seconds: float
    usable: bool = True
    gate: Future = OPEN
    approved: bool = False
    denied: bool = False
    supplied: bool = False
    announced: bool = False
    starts: int = 0
    runs: int = 0
    late: bool = False
    heard: bool = False

    @property
    def guarded(self):
        return "flagged" in self.name or ("checked" in self.name and self.amount > THRESHOLD)

    def arguments(self):
        good = {"n": self.n, "amount": self.amount}
        return {
            "type": good | {"amount": str(self.amount)},
            "missing": {"n": self.n},
            "extra": good | {"amuont": 5},
            "broken": f'{{"n": {self.n},, "amount": 1}}',
            "array": [{"n": self.n}],
        }.get(self.flaw, good)


class Provider:
    def __init__(self, random, seen):
        self.random, self.seen = random, seen
        self.orders, self.sent, self.opened, self.complaints = [], [], [], []
        self.rounds = random.choice([0, 1, 1, 2, 2, 3])
        self.faults = random.choice([0, 1, 1, 2, 4])
        self.delay = 0

    def send(self, request):
        dialect, body = wire.dialect_of(request.url), json.loads(request.body)
        self.sent.append(request.body)
        self.complaints += complaints(dialect, request.body, body)
        streamed = bool(body.get("stream")) or "alt=sse" in request.url
        fault = None
        if self.faults and self.random.random() < 0.4:
            self.faults -= 1
            fault = self.random.choice(FAULTS)
            self.seen[f"provider: {fault}"] += 1
        self.seen[f"request: {dialect}, {'streamed' if streamed else 'plain'}"] += 1
        self.delay = 40 if fault == "slow" else 0.25
        raw = self._answer(dialect, streamed, fault)
        pieces = self.random.randrange(3)
        cuts = [self.random.random() for _ in range(pieces)]
        self.opened.append(wire.Reply(raw, lambda size: [int(size * cut) for cut in cuts]))
        return self.opened[-1]

    def _answer(self, dialect, streamed, fault):
        choice = self.random.choice
        if fault == "unreachable":
            raise choice([ConnectionResetError(), TimeoutError(), rai.TransportError("Silent.")])
        if fault == "status":
            hint = choice([{}, {}, {"retry-after": "2"}, {"retry-after": "90"}])
            return wire.refusal(choice([400, 401, 402, 408, 429, 500, 503, 529]), headers=hint)
        first = len(self.orders)
        say = wire.Say() if fault == "empty" else self._say(dialect, streamed)
        say.end = fault if fault in ("length", "refusal") else "stop"
        worded = wire.WORDINGS[dialect](say, streamed)
        data = wire.sse(worded) if streamed else json.dumps(worded).encode()
        usable, then = say.end == "stop", None
        verdict = len(worded) - VERDICT[dialect]
        if fault == "cut":
            whole = len(wire.sse(worded[: verdict + 1])) - 2 if streamed else len(data)
            data = data[: self.random.randint(0, len(data))]
            usable, then = (
                len(data) >= whole,
                choice([None, ConnectionResetError(), TimeoutError()]),
            )
        elif fault == "in_200":
            error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
            before = worded[: self.random.randint(0, verdict)] if streamed else None
            usable, data = False, wire.sse([*before, error]) if streamed else json.dumps(error)
        for order in self.orders[first:]:
            order.usable = usable
        return wire.Raw(data, then=then)

    def _say(self, dialect, streamed):
        choice = self.random.choice
        signature = choice([None, f"state/{dialect}/"])
        if not self.rounds:
            return wire.Say(choice(['{"value": 7}'] * 4 + ["Prêt ✓"]), signature=signature)
        self.rounds -= self.random.random() < 0.8
        calls = []
        for _ in range(choice([1, 1, 2, 2, 3, 4])):
            n, flaw = len(self.orders), choice([None] * 30 + FLAWS)
            if flaw == "broken" and dialect != "openai-chat":
                # Where arguments are an object or a finished item, broken text is a cut reply.
                flaw = "type"
            name = choice(["serch", "no such tool!"] if flaw == "name" else NAMES)
            order = Order(n, name, choice([10, 1000]), flaw, choice(ENDINGS), choice([1, 2, 3, 9]))
            call_id = choice([f"id_{n}"] * 6 + ["same", "same", "", "call00002", f"odd.{n}:0"])
            if dialect == "anthropic":
                call_id = call_id.replace(".", "_").replace(":", "_")
            self.orders.append(order)
            calls.append(wire.Call(name, order.arguments(), call_id))
        return wire.Say(choice(["", "", "Un instant ✓"]), calls, signature=signature)


def complaints(dialect, data, body):
    """Why the real provider would refuse this request, or should never have seen it."""
    try:
        RULES[dialect](body)
    except (AssertionError, LookupError, ValueError) as error:
        return [f"{dialect} would refuse a request ({error!r}): {data}"]
    if data.count(b"state/") != data.count(f"state/{dialect}/".encode()):
        return [f"{dialect} was sent another provider's state: {data}"]
    return []
