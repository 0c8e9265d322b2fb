"""A chat page with a streamed answer, visible tool calls and an approve button.

    flask --app examples/flask_app run

It uses the model in RAI_MODEL, or else a scripted one. Transcripts stay in chats.sqlite, in the
working folder. The page holds only a ticket, which each request exchanges for a new one, so a
double click or a replayed request cannot run a tool twice.
"""

import os
import secrets
import sqlite3
from contextlib import closing
from typing import Any

from flask import Flask, Response, abort, request, send_file

import rai
from rai.testing import ScriptedModel, call

app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 100_000
tools = rai.Registry()


@tools.tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "sunny, 21 C"


@tools.tool(approval=True)
def book_hotel(city: str) -> str:
    """Book a hotel in a city."""
    sql("INSERT INTO bookings VALUES (?, ?)", city, request.remote_addr)
    return "booked"


def script(turn: Any) -> object:
    last = turn.messages[-1]
    if last.role == "user":
        name = "book_hotel" if "book" in last.text.lower() else "get_weather"
        return call(name, city=last.text.split()[-1].strip(".?!"))
    return "I did not do that." if last.is_error else f"The tool says: {last.text}."


client = rai.Client(os.environ.get("RAI_MODEL") or ScriptedModel(script), tools=tools)


def sql(statement: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect("chats.sqlite")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS chats (ticket PRIMARY KEY, transcript)")
        db.execute("CREATE TABLE IF NOT EXISTS bookings (city, address)")
        return db.execute(statement, values).fetchall()


@app.get("/")
def page() -> Response:
    return send_file("flask_app.html")


@app.post("/chats")
def new_chat() -> dict[str, str]:
    ticket = secrets.token_urlsafe()
    sql("INSERT INTO chats VALUES (?, ?)", ticket, rai.Transcript().to_json())
    return {"ticket": ticket, "model": f"{client.model.provider}:{client.model.name}"}


@app.post("/turns")
def turn() -> Response:
    """Takes a ticket with either a `prompt`, or `approve`: true or false by call id."""
    asked = request.get_json()
    if not isinstance(asked, dict):
        abort(400)
    old, new = str(asked.get("ticket")), secrets.token_urlsafe()
    [(saved,)] = sql("SELECT transcript FROM chats WHERE ticket = ?", old) or abort(409)

    def checkpoint(transcript: rai.Transcript) -> None:
        update = "UPDATE chats SET transcript = ? WHERE ticket = ? RETURNING 1"
        if not sql(update, transcript.to_json(), new):
            raise RuntimeError("A later request has claimed this chat.")

    chat = client.chat(rai.Transcript.from_json(saved), checkpoint=checkpoint)
    try:
        if "approve" in asked:
            stream = chat.stream_resume(approve=asked["approve"])
        else:
            stream = chat.stream(asked.get("prompt", ""))
    except rai.SetupError:
        abort(400)
    # Nothing has run yet. Of two requests with one ticket, only one gets past this claim.
    claim = "UPDATE chats SET ticket = ? WHERE ticket = ? AND transcript = ? RETURNING 1"
    if not sql(claim, new, old, saved):
        abort(409)
    body = stream.sse(results=True)  # These tools return nothing that the user may not see.
    return Response(body, headers={**body.headers, "X-Ticket": new})
