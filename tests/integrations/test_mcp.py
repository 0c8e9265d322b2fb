"""Both halves of `rai.mcp`, with the other half in another process."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import rai
from rai.testing import ScriptedModel, call
from tests.integrations.mcp_servers import PNG
from tests.support.server import serving
from tests.support.wire import Raw

SERVERS = [sys.executable, str(Path(__file__).with_name("mcp_servers.py"))]
pytestmark = pytest.mark.xdist_group("mcp")


@contextmanager
def started(kind, link):
    """What `connect` takes for a server of this kind."""
    if link == "stdio":
        yield [*SERVERS, kind]
        return
    with subprocess.Popen([*SERVERS, kind, "http"], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["stdio", "http"])
def official(request):
    with started("official", request.param) as server, rai.mcp.connect(server) as tools:
        yield tools


@pytest.fixture
def raw(tmp_path):
    """Connects to a hand-written server, and afterwards checks that its process is gone."""
    pid = tmp_path / "pid"
    yield lambda kind="raw", **options: rai.mcp.connect([*SERVERS, kind, pid], **options)
    if os.name == "posix" and pid.exists():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid.read_text()), 0)


def wait_until_refused(url):
    """A dying process closes its sockets one by one, and the listener may be the last."""
    while True:
        with suppress(ConnectionResetError):
            try:
                socket.create_connection(("127.0.0.1", urlsplit(url).port)).close()
            except ConnectionRefusedError:
                return
        time.sleep(0.01)


def answers(tools, *calls, client=rai.Client):
    return client(ScriptedModel([calls, "Done."]), tools=tools).generate("Go.").messages[2:-1]


def error_of(tools, made):
    [answer] = answers(tools, made)
    assert answer.is_error
    return json.loads(answer.text)["error"]


def test_a_missing_extra_gives_the_install_command():
    code = "import sys, rai; assert 'mcp' not in sys.modules; sys.modules['mcp'] = None; rai.mcp"
    assert b'".[mcp]"' in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr


if sys.version_info >= (3, 11):  # As the SDK needs.
    import mcp

    def test_either_client_calls_a_servers_tools(official, client):
        calls = (
            call("add", a=2, b=3),
            call("note", text=None),
            call("fail"),
            call("add", a="2", b=3),
        )
        total, note, failed, invalid = answers(official, *calls, client=client)
        assert (total.text, note.text) == ("5", "None")
        assert failed.is_error and "No such order." in failed.text
        assert "tool_argument_validation" in invalid.text

    def test_half_an_emoji_from_the_model_does_not_end_the_connection(official):
        broken = rai.ToolCall("", "note", r'{"text": "a\ud83d"}')
        assert answers(official, broken)[0].text == "'a\ufffd'"

    def test_only_tools_that_say_they_only_read_overlap(official):
        assert official["add"].description == "Add two integers."
        assert [tool.name for tool in official if tool.parallel] == ["add"]

    def test_a_large_image_arrives_and_audio_is_named(official):
        [answer] = answers(official, call("media", padding=2**21))
        assert answer.parts[:2] == ("Look:", rai.Image(PNG + bytes(2**21)))
        assert answer.parts[2] == "[Not shown: content of type audio/wav]"

    def test_an_async_tool_may_use_them_through_a_sync_client(official):
        async def outer() -> str:
            return answers(official, call("add", a=1, b=1))[0].text

        assert answers([outer], call("outer"))[0].text == "2"

    @pytest.mark.parametrize("link", ["stdio", "http"])
    def test_a_server_that_hangs_or_dies_leaves_only_that_calls_outcome_unknown(link):
        headers = {"X-Token": " secret\n"} if link == "http" else None
        with started("official", link) as server, rai.mcp.connect(server, headers=headers) as tools:
            if headers:
                assert answers(tools, call("header", name="x-token"))[0].text == "secret"
            assert tools["hang"].timeout == 120
            tools["hang"].timeout = 0.1
            hung = error_of(tools, call("hang"))
            assert hung["type"] == "tool_timeout" and "unknown" in hung["message"]
            assert answers(tools, call("add", a=1, b=1))[0].text == "2"
            assert error_of(tools, call("die"))["type"] == "outcome_unknown"
            if link == "http":
                wait_until_refused(server)
            after_death = error_of(tools, call("add", a=1, b=1))
        after_block = error_of(tools, call("add", a=1, b=1))
        for error in after_death, after_block:
            assert error["type"] == "not_run" and "did not run" in error["message"]

    @pytest.mark.parametrize(("status", "kind"), [(404, "not_run"), (500, "outcome_unknown")])
    def test_a_call_in_a_session_that_the_server_has_lost_did_not_run(status, kind):
        info = {"serverInfo": {"name": "raw", "version": "1"}, "capabilities": {"tools": {}}}
        results = {
            "initialize": {"protocolVersion": "2025-06-18", **info},
            "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
        }

        def answer(path, body, headers):
            request = json.loads(body)
            if request["method"] not in results:
                return Raw(
                    "", {"tools/call": status, "server/discover": 400}.get(request["method"], 202)
                )
            reply = {"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}
            return Raw(reply, 200, {"content-type": "application/json", "mcp-session-id": "1"})

        with serving(answer) as url, rai.mcp.connect(url) as tools:
            assert error_of(tools, call("pay"))["type"] == kind

    @pytest.mark.parametrize(
        ("status", "advice"), [(401, "headers="), (403, "headers="), (404, "/mcp"), (503, "URL")]
    )
    def test_a_refusal_on_connecting_names_its_status(status, advice):
        with (
            serving(lambda *_: Raw("No.", status)) as url,
            pytest.raises(rai.TransportError, match=f"HTTP {status}.*{advice}") as caught,
            rai.mcp.connect(url),
        ):
            pass
        assert caught.value.retryable == (status == 503)

    def test_closing_during_a_call_leaves_its_outcome_unknown():
        async def main():
            async with rai.mcp.connect([*SERVERS, "official"]) as tools:
                client = rai.AsyncClient(ScriptedModel([call("hang"), "Done."]), tools=tools)
                running = asyncio.create_task(client.generate("Go."))
                await asyncio.sleep(0.2)
            return (await running).messages[2].text

        assert "outcome_unknown" in asyncio.run(main())

    def test_pages_are_joined_names_mapped_and_bad_schemas_reported(raw, caplog):
        with raw() as tools:
            names = [tool.name for tool in tools]
            own = [answer.text for answer in answers(tools, *map(call, names[:6]))]
        assert own == ["files.read", "files_read", "untyped", "files/read", "9" * 128, "9" * 127]
        assert names[:2] == ["files_read_601e4eb6", "files_read"]
        assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name) for name in names)
        assert re.findall(r"left out. Tool '(\w+)'", caplog.text) == ["remote", "array"]
        with raw(only="files.read") as tools:
            assert [tool.name for tool in tools] == names[:1]

    @pytest.mark.parametrize("prefix", ["fs", "fs_"])
    def test_a_prefix_lets_two_servers_share_a_name(raw, prefix):
        with (
            raw(only=["env"]) as first,
            raw(only=["env"]) as same,
            raw(only=["env"], prefix=prefix) as other,
        ):
            assert [tool.name for tool in rai.Registry([first, other])] == ["env", "fs_env"]
            with pytest.raises(rai.DuplicateToolError):
                rai.Registry([first, same])

    @pytest.mark.parametrize(
        "approval",
        [True, "files.read", ["files.read"], {"files.read": lambda _: True}, lambda _: True],
    )
    def test_a_call_that_needs_approval_pauses(raw, approval):
        with raw(only=["files.read"], approval=approval, prefix="fs") as tools:
            [tool] = tools
            client = rai.Client(ScriptedModel([call(tool.name), "Done."]), tools=tools)
            with pytest.raises(rai.Paused) as caught:
                client.generate("Go.")
            done = client.resume(caught.value.messages, {caught.value.calls[0].id: True})
        assert done.messages[2].text == "files.read"

    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            ({"approval": ["file.read"]}, "file.read"),
            ({"approval": {"env": "yes"}}, "approval="),
            ({"only": ["remote"]}, "remote"),
            ({"timeout": 0}, "timeout="),
            ({"headers": {"a": "b"}}, "headers="),
            ({"kind": "endless"}, "1,000 pages"),
        ],
    )
    def test_a_wrong_option_or_an_endless_list_is_named(raw, options, cause):
        with pytest.raises(rai.SetupError, match=cause), raw(**options):
            pass

    @pytest.mark.parametrize(
        ("reply", "expected"),
        [
            ({"result": {"content": [], "structuredContent": {"n": 1}}}, '{"n":1}'),
            ({"result": {"content": [], "isError": True}}, "gave no reason"),
            (
                {"result": {"content": [{"type": "resource_link", "uri": "a:b", "name": "b"}]}},
                "a:b",
            ),
            (
                {"result": {"content": [{"type": "image", "data": "!", "mimeType": "a/b"}]}},
                "Not shown",
            ),
            ({"result": {"content": 5}}, "outcome_unknown"),
            (
                {"error": {"code": -32602, "message": "Bad"}},
                '"tool_error","tool":"reply","message":"Bad',
            ),
            ({"error": {"code": -32603, "message": "Oops"}}, "outcome_unknown"),
        ],
    )
    def test_odd_results_are_told_to_the_model(raw, reply, expected):
        with raw() as tools:
            assert expected in answers(tools, call("reply", **reply))[0].text

    def test_the_child_gets_no_key_from_our_environment(raw, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-key")
        with raw(env={"GIVEN": "1"}) as tools:
            seen = json.loads(answers(tools, call("env"))[0].text)
        assert seen["GIVEN"] == "1" and "PATH" in seen and "OPENAI_API_KEY" not in seen

    @pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
    def test_an_exception_in_the_block_comes_out_as_it_is(raw, error):
        async def main():
            with pytest.raises(type(error)) as caught:
                async with raw():
                    raise error
            return caught.value

        with pytest.raises(type(error)) as caught, raw():
            raise error
        assert caught.value is asyncio.run(main()) is error

    def test_a_child_that_outstays_its_input_is_ended(raw):
        with raw("stubborn") as tools:
            assert "env" in tools

    def test_a_server_that_never_greets_times_out_or_is_cancelled(raw):
        with pytest.raises(rai.TransportError, match="Timeout"), raw("mute", timeout=0.3):
            pass
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(raw("mute").__aenter__(), 0.3))

    def test_a_server_that_cannot_be_reached_is_named_without_its_secrets():
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            url = f" HTTP://127.0.0.1:{unused.getsockname()[1]}/mcp?key=" + "hunter2"
            for server, cause in [
                (url, "ConnectError"),
                (["no-such-program"], "FileNotFoundError"),
            ]:
                with (
                    pytest.raises(rai.TransportError, match=cause) as caught,
                    rai.mcp.connect(server),
                ):
                    pass
                assert "hunter2" not in "".join(traceback.format_exception(caught.value))
        with pytest.raises(rai.SetupError, match="program"), rai.mcp.connect("npx server"):
            pass

    @pytest.mark.parametrize(("link", "mode"), [("stdio", "legacy"), ("http", "auto")])
    def test_the_official_client_gets_the_engines_rules(link, mode):
        async def main(server):
            if link == "stdio":
                server = mcp.StdioServerParameters(command=server[0], args=server[1:])
            async with mcp.Client(server, mode=mode) as client:

                async def text(name, **arguments):
                    result = await client.call_tool(name, arguments or None)
                    assert result.is_error == result.content[0].text.startswith('{"error"')
                    return result.content[0].text

                listed = (await client.list_tools()).tools[0]
                assert (listed.name, listed.description) == ("weekday", "Name the day.")
                assert [*listed.input_schema["properties"]] == ["day"]
                assert await text("weekday", day="2024-02-29") == '{"day":"Thursday","deps":"db"}'
                assert '"path":"/day"' in await text("weekday", day="2023-02-29")
                assert "no tool named" in await text("absent")
                assert '"message":"OperationalError"' in await text("query")
                assert "tool_timeout" in await text("slow")
                assert await asyncio.gather(*[text("serial") for _ in range(3)]) == ["1"] * 3
                assert await text("refund", amount=1) == "refunded"
                assert "denied" in await text("refund", amount=500)
                assert "failed to handle" in await text("refund", amount=7)
                await text("grow")
                assert "denied" in await text("wipe")

        with started("ours", link) as server:
            asyncio.run(main(server))

    def test_media_survives_both_halves():
        with rai.mcp.connect([*SERVERS, "ours"]) as tools:
            [answer] = answers(tools, call("media"))
        assert answer.parts == (rai.Image(PNG), rai.File(b"a,b", "text/csv"))

    @pytest.mark.parametrize("options", [{"handler": str, "approval": True}, {}])
    def test_a_tool_that_could_never_run_is_not_served(options):
        with pytest.raises(rai.SetupError, match="wipe"):
            rai.mcp.server([rai.Tool.from_schema("wipe", "", {}, **options)])

    def test_the_example_runs():
        example = Path(__file__).parents[2] / "examples" / "mcp_tools.py"
        assert b"42" in subprocess.check_output([sys.executable, example])
