"""Pause on a refund, keep the run in SQLite, and finish it in another process.

    python examples/approval.py ask "Please refund order 1042."
    python examples/approval.py approve 1        # or: deny 1, or retry 1 after an outage

It uses the model in RAI_MODEL, or else a scripted one. Runs stay in approvals.sqlite, in the
working folder. A process claims a row before it resumes, so two clicks pay once.
"""

import os
import sqlite3
import sys
from contextlib import closing
from typing import Any

import rai
from rai.testing import ScriptedModel, call

TABLES = """
CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY, state TEXT, transcript TEXT);
CREATE TABLE IF NOT EXISTS asks (run INTEGER, call TEXT);
CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER);
"""


@rai.tool(approval=True)
def refund(order: int, ctx: rai.ToolContext[sqlite3.Connection]) -> str:
    """Refund an order in full."""
    ctx.deps.execute("INSERT INTO refunds VALUES (?)", [order])
    return f"Order {order} is refunded."


def script(turn: Any) -> object:
    last = turn.messages[-1]
    if last.role == "user":
        return call("refund", order=1042)
    return "The refund was not made." if last.is_error else last.text


def advance(client: rai.Client, db: sqlite3.Connection, run: int, verdict: bool | None) -> None:
    """Take a claimed run as far as it goes, and leave its row in the state that it reached."""

    def save(messages: rai.Transcript, state: str = "claimed") -> None:
        row = [state, messages.to_json(), run]
        db.execute("UPDATE runs SET state = ?, transcript = ? WHERE id = ?", row)

    [(text,)] = db.execute("SELECT transcript FROM runs WHERE id = ?", [run])
    # The verdict covers the calls that the approver was shown, and no others.
    asked = db.execute("DELETE FROM asks WHERE run = ? RETURNING call", [run]).fetchall()
    approve = {call_id: bool(verdict) for (call_id,) in asked}
    try:
        response = client.resume(rai.Transcript.from_json(text), approve, deps=db, checkpoint=save)
    except rai.Paused as paused:
        for waiting in paused.calls:
            db.execute("INSERT INTO asks VALUES (?, ?)", [run, waiting.id])
            print(f"Run {run} waits for approval of {waiting.name}({waiting.arguments}).")
        save(paused.messages, "waiting")
    except rai.Error as error:
        save(error.messages, "failed")
        sys.exit(f"Run {run} stopped, and `retry {run}` goes on from there: {error}")
    else:
        save(response.messages, "done")
        print(response.text)


def main(client: rai.Client, db: sqlite3.Connection, command: str, argument: str) -> None:
    if command == "ask":
        prompt = rai.Transcript([rai.Message.user(argument)]).to_json()
        [(run,)] = db.execute("INSERT INTO runs VALUES (NULL, 'claimed', ?) RETURNING id", [prompt])
        return advance(client, db, run, None)
    state = "failed" if command == "retry" else "waiting"
    # One statement both checks and takes the row, so only one process can win it.
    claim = "UPDATE runs SET state = 'claimed' WHERE id = ? AND state = ? RETURNING id"
    if not (won := db.execute(claim, [argument, state]).fetchall()):
        sys.exit(f"There is no {state} run {argument}. Another process may have claimed it.")
    advance(client, db, won[0][0], command == "approve")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("ask", "approve", "deny", "retry"):
        sys.exit(__doc__)
    if not (model := os.environ.get("RAI_MODEL")):
        print("RAI_MODEL is not set, so a scripted model answers.")
    with closing(sqlite3.connect("approvals.sqlite", isolation_level=None)) as db:
        db.executescript(TABLES)
        main(rai.Client(model or ScriptedModel(script), tools=[refund]), db, *sys.argv[1:])
