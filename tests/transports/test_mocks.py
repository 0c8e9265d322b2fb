"""Users' mocks and hooks, which stand between a transport and its socket."""

import asyncio
import gzip

import httpx
import pytest
import requests
import responses

from rai.transports import HttpxTransport, Request, RequestsTransport
from tests.transports.loopback import CHUNKED, chunk

GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize("own", ["requests", "requests-session"], indirect=True)
@pytest.mark.parametrize("headers", [{}, {"transfer-encoding": "chunked"}, GZIP])
def test_responses_catches_a_transport_that_was_already_used(own, serve, headers):
    server, body = serve(), b"data: 1\n\n" * 20_000
    own.fetch(server.url)
    with responses.RequestsMock() as mock:
        mock.post(server.url, gzip.compress(body) if headers is GZIP else body, headers=headers)
        reply = own.send(server.url, {"x-key": "k"})
        reply.set_timeout(1)
        assert own.drain(reply) == body
        [call] = mock.calls
        assert (call.request.headers["X-Key"], call.request.body) == ("k", b"{}")
        assert call.response.ok
    assert len(server.requests) == 1


@pytest.mark.parametrize("own", ["requests"], indirect=True)
def test_responses_can_pass_a_request_through(own, serve):
    server = serve()
    with responses.RequestsMock() as mock:
        mock.add_passthru(server.url)
        assert own.fetch(server.url) == b"ok"


def test_a_session_hook_may_read_the_body(serve):
    server, seen = serve(), []
    server.script = [CHUNKED + chunk(b"ok") + chunk(b"")]
    with requests.Session() as session:
        session.hooks["response"].append(lambda response, **_: seen.append(response.text))
        reply = RequestsTransport(session).send(Request(server.url, {}, b"", 10))
        assert (reply.read(), reply.read(), seen) == (b"ok", b"", ["ok"])


def test_an_httpx_mock_answers():
    answer = httpx.Response(201, headers=GZIP, content=gzip.compress(b"ok"))

    async def main():
        client = httpx.AsyncClient(transport=httpx.MockTransport(lambda request: answer))
        reply = await HttpxTransport(client).send(Request("https://a.invalid", {}, b"", 10))
        return reply.status, await reply.read(), await reply.read(), await reply.aclose()

    assert asyncio.run(main()) == (201, b"ok", b"", None)


def test_a_patch_of_httpxs_transport_catches_the_async_default(monkeypatch, serve):
    async def answer(self, request):
        return httpx.Response(200, content=b"mocked")

    async def main():
        reply = await HttpxTransport().send(Request(server.url, {}, b"{}", 5))
        return await reply.read()

    server = serve()
    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer)
    assert (asyncio.run(main()), server.requests) == (b"mocked", [])
