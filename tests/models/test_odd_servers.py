"""Replies that look whole and are not, and keys that could reach the wrong server."""

import pytest

import rai
from tests.support.wire import Call, Provider, Raw, refusal, sse

streaming = pytest.mark.parametrize("client", ["sync-stream", "async-stream"], indirect=True)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


@streaming
@pytest.mark.parametrize(
    "ending",
    [sse([delta("abort")]), b'event: error\ndata: {"message":"overloaded","code":503}\n\n'],
)
def test_a_reply_that_the_server_gave_up_on_is_no_answer(client, ending):
    body = sse([delta(content="The total is 1")]) + ending + sse(["[DONE]"])
    with pytest.raises(rai.ProviderError) as caught:
        client(Provider("openai-chat", Raw(body))).generate("Go")
    assert caught.value.retryable


@streaming
def test_two_calls_with_one_index_one_name_and_no_id_stay_two(client):
    seen = []
    functions = [
        f for n in "12" for f in ({"name": "f", "arguments": ""}, {"arguments": f'{{"x":{n}}}'})
    ]
    body = sse([delta(tool_calls=[{"index": 0, "function": f}]) for f in functions] + ["[DONE]"])
    tool = rai.Tool.from_schema("f", "", {"type": "object"}, seen.append)
    client(Provider("openai-chat", Raw(body), "Done"), tools=[tool]).generate("Go")
    assert seen == [{"x": 1}, {"x": 2}]


def test_a_refusal_to_be_forced_while_reasoning_is_not_kept(client):
    said = "Thinking may not be enabled when tool_choice forces tool use."
    provider = Provider("anthropic", refusal(400, said), Call("f"), Call("f"))
    either, tool = client(provider), rai.Tool.from_schema("f", "", {"type": "object"})
    either.call_tool("Go", tool, reasoning="high")
    either.call_tool("Go", tool)
    assert ["tool_choice" in body for body in provider.bodies] == [True, False, True]


def test_a_key_in_a_header_does_not_follow_to_another_provider(client, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "groq-key")
    provider = Provider("openai-chat", "Done")
    headers = {"Authorization": "Bearer ours", "api-key": "ours", "x-team": "search"}
    client(provider, extra_headers=headers).generate("Go", model="groq:any")
    sent = provider.requests[0].headers
    assert (sent["authorization"], sent["x-team"]) == ("Bearer groq-key", "search")
    assert "api-key" not in sent


def test_a_key_is_not_sent_once_its_address_has_changed(client, monkeypatch):
    provider = Provider("openai")
    either = client(provider.model, transport=provider)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "the-gateways-key")
    with pytest.raises(rai.UnusableCredential, match="OPENAI_BASE_URL changed"):
        either.generate("Go")
    assert provider.requests == []
