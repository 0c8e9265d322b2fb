import time
from email.utils import formatdate

import pytest

import rai
from rai.testing import ScriptedModel
from tests.support.wire import Call, Provider, Raw, refusal


def test_a_retry_repeats_the_request_and_never_the_tool(client, provider, sleeps):
    paid = []
    pay = rai.Tool.from_schema("pay", "", {"type": "object"}, paid.append)
    provider.script(Call("pay"), refusal(500), ConnectionResetError(), Raw("<html>", 502), "Paid.")
    assert client(provider, tools=[pay]).generate("Pay").text == "Paid."
    assert len(paid) == 1
    assert provider.bodies[1:] == [provider.bodies[1]] * 4
    assert sleeps == [(1, 1.25), (2, 2.5), (4, 5)]
    assert provider.all_closed


def test_retries_are_bounded_and_never_wait_over_a_minute(client, sleeps):
    provider = Provider("openai", *[refusal(503)] * 10)
    with pytest.raises(rai.ProviderError) as caught:
        client(provider, max_retries=9).generate("Go")
    assert (caught.value.retryable, len(provider.bodies)) == (True, 10)
    assert max(high for _, high in sleeps) == 60


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "0"}, 0),
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after": "-3"}, 1),
        ({"retry-after": "nan"}, 1),
        ({"retry-after": "soon"}, 1),
    ],
)
def test_the_servers_hint_wins(client, sleeps, headers, wait):
    client(Provider("openai", refusal(429, headers=headers), "Done")).generate("Go")
    assert [low for low, _ in sleeps] == [wait]


def test_a_hint_may_be_a_date(client, sleeps):
    headers = {"retry-after": formatdate(time.time() + 50, usegmt=True)}
    client(Provider("openai", refusal(429, headers=headers), "Done")).generate("Go")
    assert 20 < sleeps[0].low <= 50


@pytest.mark.parametrize(
    ("reply", "retryable"),
    [
        (refusal(429, headers={"retry-after": "61"}), True),
        (refusal(429, code="insufficient_quota"), False),
        (refusal(500, headers={"x-should-retry": "false"}), False),
        (refusal(400), False),
        (refusal(401), False),
    ],
)
def test_what_waiting_will_not_cure_raises_at_once(client, sleeps, reply, retryable):
    with pytest.raises(rai.ProviderError) as caught:
        client(Provider("openai", reply)).generate("Go")
    assert (caught.value.retryable, sleeps) == (retryable, [])


def test_a_cut_reply_is_retried_only_if_nothing_was_delivered(client, provider, sleeps):
    def cut(body):
        whole = provider.word("word " * 100, client.streams).body
        return Raw(whole[: len(whole) // 2] if client.streams else '{"id": "a')

    either = client(provider.script(cut, "Whole."))
    if client.streams:
        with pytest.raises(rai.TransportError):
            either.generate("Go")
        assert (len(provider.bodies), provider.all_closed) == (1, True)
    else:
        assert either.generate("Go").text == "Whole."


def test_an_empty_reply_is_retried_and_never_kept(client, provider, sleeps):
    response = client(provider.script("", "Hello")).generate("Go")
    assert (len(response.messages), response.usage) == (2, rai.Usage(20, 10))
    with pytest.raises(rai.ModelError, match="empty") as caught:
        client(ScriptedModel(["", " \n", []]), max_retries=2).generate("Go")
    assert len(caught.value.messages) == 1


def test_a_transports_own_bug_passes_through(client):
    with pytest.raises(ZeroDivisionError):
        client(Provider("openai", ZeroDivisionError())).generate("Go")
