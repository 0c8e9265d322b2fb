"""Real signals, sent to a real process that talks to a scripted provider over a socket."""

import json
import signal
import threading
import time
from pathlib import Path

import pytest

import rai
from tests.support.server import serving
from tests.support.wire import Call, Provider, Raw

PAYER = Path(__file__).with_name("payer.py")
CALLS = [Call("pay", {"n": n}) for n in (1, 2, 3)]

each_client = pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
each_tool = pytest.mark.parametrize("flavour", ["plain", "async"])


@pytest.fixture
def server():
    provider = Provider("anthropic")
    with serving(provider.answer) as provider.url:
        yield provider


def finish(process):
    said = process.communicate(timeout=60)[0]
    assert process.returncode == 0, said
    return said.split("\n")[:-1]


def state(folder):
    """The payments that were made, and what the last checkpoint says of each call."""
    messages = rai.Transcript.from_json((folder / "checkpoint.json").read_text())
    results = [message for message in messages if message.role == "tool"]
    told = [json.loads(m.text)["error"]["type"] if m.is_error else m.text for m in results]
    return (folder / "ledger").read_text(), told


@each_client
@each_tool
def test_ctrl_c_in_a_tool_leaves_a_truthful_chat(spawn, server, tmp_path, kind, flavour):
    process = spawn(PAYER, kind, flavour, server.script(CALLS, "One for sure.").url)
    assert process.stdout.readline() == "hanging\n"
    time.sleep(0.5)  # On Python 3.10, a Ctrl-C that lands inside asyncio itself can wedge its loop.
    process.send_signal(signal.SIGINT)
    assert finish(process) == ["interrupted", "One for sure."]
    assert state(tmp_path) == ("12", ["paid 1", "outcome_unknown", "not_run"])


@each_client
@each_tool
def test_another_process_resumes_after_a_kill_in_a_tool(spawn, server, tmp_path, kind, flavour):
    process = spawn(PAYER, kind, flavour, server.script(CALLS, "Check the second.").url)
    assert process.stdout.readline() == "hanging\n"
    process.kill()
    assert process.wait() != 0
    other = "Client" if kind == "AsyncClient" else "AsyncClient"
    assert finish(spawn(PAYER, other, flavour, server.url)) == ["Check the second."]
    assert state(tmp_path) == ("123", ["paid 1", "outcome_unknown", "paid 3"])
    assert "outcome_unknown" in server.sent()


@each_client
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_in_the_middle_of_a_reply_loses_no_result(spawn, server, tmp_path, kind, number):
    stalled, over = threading.Event(), threading.Event()

    def half_a_reply():
        yield b'{"content": [{"type": "tool_use", "id": "x", "name": "pay", "input": {"n": 3'
        stalled.set()
        over.wait(60)

    server.script(CALLS[0], Raw(half_a_reply()), "Paid once.")
    process = spawn(PAYER, kind, "plain", server.url)
    assert stalled.wait(60)
    time.sleep(0.2)
    process.send_signal(number)
    if number == signal.SIGKILL:
        process.wait()
        process = spawn(PAYER, kind, "plain", server.url)
    assert finish(process)[-1] == "Paid once."
    over.set()
    assert state(tmp_path) == ("1", ["paid 1"])


@each_client
@each_tool
def test_a_hung_tool_with_a_timeout_does_not_hold_up_exit(spawn, server, tmp_path, kind, flavour):
    process = spawn(PAYER, kind, flavour, server.script(CALLS[1], "It timed out.").url, 0.5)
    assert finish(process) == ["hanging", "It timed out."]
    assert state(tmp_path) == ("2", ["tool_timeout"])
