import sqlite3
from contextlib import closing

import pytest

from tests.support.programs import ROOT
from tests.support.server import serving
from tests.support.wire import Call, Provider, refusal

EXAMPLE = ROOT / "examples/approval.py"


@pytest.fixture
def refunds(tmp_path):
    def read():
        with closing(sqlite3.connect(tmp_path / "approvals.sqlite")) as db:
            return [order for (order,) in db.execute("SELECT * FROM refunds")]

    return read


def output(process):
    return process.communicate(timeout=60)[0]


def test_processes_that_race_for_the_row_refund_once(spawn, refunds):
    asked = output(spawn(EXAMPLE, "ask", "Refund order 1042."))
    assert "scripted model" in asked and "Run 1 waits for approval of refund" in asked
    assert refunds() == []
    racers = [spawn(EXAMPLE, "approve", 1) for _ in range(4)]
    said = "".join(map(output, racers))
    assert said.count("Order 1042 is refunded.") == 1 and said.count("no waiting run 1") == 3
    assert sorted(racer.returncode for racer in racers) == [0, 1, 1, 1]
    assert refunds() == [1042]


def test_a_denied_refund_cannot_be_approved_later(spawn, refunds):
    output(spawn(EXAMPLE, "ask", "Refund order 1042."))
    assert "was not made" in output(spawn(EXAMPLE, "deny", 1))
    assert "no waiting run 1" in output(spawn(EXAMPLE, "approve", 1))
    assert refunds() == []


def test_a_run_in_progress_stays_claimed_and_survives_an_outage(spawn, refunds):
    rivals = []

    def outage(_):
        rivals.append(output(run("approve", 1)))
        return refusal(500, headers={"retry-after": "600"})

    def run(*arguments):
        model = {"RAI_MODEL": provider.model, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
        return spawn(EXAMPLE, *arguments, **model)

    provider = Provider("openai", Call("refund", {"order": 7}), outage, "All done.")
    with serving(provider.answer) as url:
        assert "scripted" not in output(run("ask", "Refund order 7."))
        assert "retry 1" in output(run("approve", 1))
        assert output(run("retry", 1)) == "All done.\n"
    assert "no waiting run 1" in rivals[0]
    assert refunds() == [7] and "Order 7 is refunded." in provider.sent()
