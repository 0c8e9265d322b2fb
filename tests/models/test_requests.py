"""Our requests, against the request types of each vendor's own SDK."""

import base64
import copy
import datetime
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Literal

import pydantic
import pytest
from annotated_types import Ge

import rai
from tests.models.support import (
    PARIS,
    PARIS_JSON,
    PDF,
    PNG,
    Place,
    find,
    forces,
    has_format,
    recorder,
    reloaded,
)
from tests.support.wire import DIALECTS, Call, Provider, Say

EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
both = pytest.mark.parametrize("client", ["sync", "async-stream"], indirect=True)


@cache
def validator(dialect):
    if dialect == "gemini":
        from google.genai import types

        class Body(pydantic.BaseModel, extra="forbid"):
            """The SDK has a type for each field, and none for the whole."""

            contents: list[types.Content]
            systemInstruction: types.Content | None = None
            tools: list[types.Tool] | None = None
            toolConfig: types.ToolConfig | None = None
            generationConfig: types.GenerationConfig | None = None

        return pydantic.TypeAdapter(Body)
    if dialect == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParams as Body
    elif dialect == "openai":
        from openai.types.responses.response_create_params import ResponseCreateParams as Body
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParams as Body
    return pydantic.TypeAdapter(Body, config={"arbitrary_types_allowed": True})


def same(sent, kept, path="body"):
    """Drain what pydantic checks lazily. A key that it dropped is one that the SDK lacks."""
    if isinstance(kept, Iterator | list):
        for index, pair in enumerate(zip(sent, kept, strict=True)):
            same(*pair, f"{path}.{index}")
    elif isinstance(kept, dict):
        for key, value in sent.items():
            if key not in kept:
                raise ValueError(f"{path}.{key} is unknown")
            same(value, kept[key], f"{path}.{key}")
    elif type(sent) is not type(kept) and not isinstance(kept, pydantic.BaseModel | float):
        raise ValueError(f"{path} is {type(sent).__name__}, not {type(kept).__name__}")


def validate(dialect, body):
    if dialect == "gemini":
        validator(dialect).validate_json(json.dumps(body))
    else:
        same(body, validator(dialect).validate_python(body))


def validate_all(provider):
    assert provider.bodies
    for body in provider.bodies:
        validate(provider.dialect, body)


def objects(value, path=()):
    """The path of each object in a request, but those whose keys are the user's."""
    free = ("parameters", "input_schema", "parametersJsonSchema", "args", "response")
    if isinstance(value, dict) and not (path[-1:] == ("input",) or set(path) & set(free)):
        yield path
        for key, item in value.items():
            yield from objects(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from objects(item, (*path, index))


def test_the_validator_rejects_an_unknown_key_or_a_wrong_type_at_every_depth(provider):
    weather, _ = recorder()
    provider.script(["Looking.", Call("weather")], "Fine.")
    client = rai.Client(provider.model, api_key="k", transport=provider, tools=[weather])
    client.generate(["Hi", PNG], instructions="Be brief.", tool_choice="auto")
    validate_all(provider)
    paths = list(objects(provider.bodies[-1]))
    assert max(map(len, paths)) >= 4
    for path in paths:
        for wrong_type in (False, True):
            body = place = copy.deepcopy(provider.bodies[-1])
            for step in path:
                place = place[step]
            place[next(iter(place)) if wrong_type else "unknown"] = [[7]]
            with pytest.raises((ValueError, AttributeError)):  # The latter from an enum.
                validate(provider.dialect, body)


@dataclass
class Folder:
    name: str
    folders: list["Folder"] = field(default_factory=list)


@dataclass
class Booking:
    day: datetime.date
    seats: Annotated[int, Ge(1)]
    kind: Literal["train"]
    note: str | None


def plan(root: Folder, labels: dict[str, int], box: tuple[int, int], when: Booking | None = None):
    """Plan a trip."""


def bare():
    pass


@both
@pytest.mark.parametrize("choice", [None, "auto", "none", "required", "plan"])
def test_tools_and_choices_are_valid(client, provider, choice):
    client(provider.script("Hi"), tools=[plan, bare], tool_choice=choice).generate("Hi")
    validate_all(provider)
    body = provider.bodies[0]
    worded = json.dumps(body.get("tool_choice") or body.get("toolConfig")).lower()
    word = {None: "null", "required": "required" if "openai" in provider.dialect else "any"}
    assert f"{word.get(choice, choice)}" in worded
    assert find(body, "$defs") and find(body, "$ref")


@both
def test_media_in_prompts_and_results_are_valid(client, provider):
    chart, scan = rai.Image(b"GIF89a chart"), rai.File(b"%PDF-1.4 scan")
    weather, _ = recorder(["See these.", chart, scan])
    provider.script([Call("weather"), Call("weather")], "Fine.")
    prompt = ["Look", PNG, PDF, rai.File(b"\xef\xbb\xbfa,b", "text/csv", "rows.csv")]
    client(provider, tools=[weather]).generate(prompt, instructions="Be brief." * 600)
    validate_all(provider)
    counts = [provider.sent().count(media.base64()) for media in (PNG, PDF, chart, scan)]
    assert counts == [1, 1, 2, 2]
    assert "rows.csv:\\na,b" in provider.sent()


@both
def test_media_go_as_what_their_bytes_are(client, provider):
    provider.script("A", "B")
    client(provider).generate([rai.File(PNG.data), rai.Image(PDF.data, name=PDF.name)])
    client(provider).generate([PNG, PDF])
    assert provider.bodies[0] == provider.bodies[1]


@both
@pytest.mark.parametrize("effort", EFFORTS)
def test_reasoning_is_valid(client, provider, effort):
    client(provider.script("Hi")).generate("Hi", reasoning=effort, max_tokens=5000)
    validate_all(provider)
    instead = {
        "anthropic": {"none": "disabled", "minimal": "low"},
        "gemini": {"none": "thinkingbudget", "xhigh": "high", "max": "high"},
    }
    assert f'"{instead.get(provider.dialect, {}).get(effort, effort)}"' in provider.sent().lower()
    assert ": 5000" in provider.sent()


BOOKED = {"day": "2027-01-02", "seats": 2, "kind": "train", "note": None}


@both
@pytest.mark.parametrize(
    ("hint", "written", "value", "strict"),
    [
        (Place, vars(PARIS), PARIS, True),
        (list[Place], {"value": [vars(PARIS)]}, [PARIS], True),
        (Booking, BOOKED, Booking(datetime.date(2027, 1, 2), 2, "train", None), True),
        (Literal["yes", "no"] | None, {"value": "no"}, "no", True),
        (dict[str, int], {"a": 1}, {"a": 1}, False),
        (tuple[int, str], {"value": [1, "a"]}, (1, "a"), False),
        (set[int], {"value": [1]}, {1}, False),
        (Folder, {"name": "a", "folders": [{"name": "b"}]}, Folder("a", [Folder("b")]), False),
    ],
)
def test_output_is_valid_converted_and_strict_only_where_it_fits(
    client, provider, hint, written, value, strict
):
    provider.script(Call("bare"), json.dumps(written))
    assert client(provider, tools=[bare]).generate("Hi", output=hint).output == value
    validate_all(provider)
    body = provider.bodies[-1]
    assert has_format(body) != ("to this schema" in provider.sent())
    assert has_format(body) or (provider.dialect == "anthropic" and not strict)
    if provider.dialect == "anthropic":
        assert not find(body.get("output_config"), "minimum")
    elif provider.dialect != "gemini":
        assert find(body.get("text") or body["response_format"], "strict") == [strict]


def test_invalid_output_goes_back_with_its_issues_a_bounded_number_of_times(client, provider):
    provider.script('{"city": 5}', PARIS_JSON, "a", "b", "c")
    response = client(provider).generate("Hi", output=Place)
    assert (response.output, len(response.messages)) == (PARIS, 2)
    assert "/city (type)" in provider.sent()
    with pytest.raises(rai.InvalidOutput):
        client(provider).generate("Hi", output=Place)
    assert not provider.replies
    validate_all(provider)


@both
def test_call_tool_sends_that_tool_alone_forced_and_never_runs_it(client, provider):
    weather, ran = recorder()
    provider.script(Call("weather", {"city": "Oslo"}))
    assert client(provider, tools=[plan]).call_tool("Hi", weather) == {"city": "Oslo"}
    assert not ran and forces(provider.bodies[0]) and "plan" not in provider.sent()
    validate_all(provider)


@both
@pytest.mark.parametrize("second", DIALECTS)
def test_a_transcript_continues_on_every_provider_and_state_goes_only_home(
    client, provider, second
):
    weather, ran = recorder(PNG)
    secret = base64.b64encode(b"opaque state").decode()
    calls = [
        Call("weather", {"city": "Oslo"}, "functions.weather:0"),
        Call("no.such", {}, "x" * 60),
    ]
    provider.strict = False  # It must take back its own ids, whatever they are.
    provider.script(Say("Looking.", calls, signature=secret), Say("Sunny.", signature=secret))
    messages = client(provider, tools=[weather]).generate(["Hi", PDF]).messages

    other = Provider(second, Call("weather", {"city": "Rome"}), "Hot.")
    other.strict = second != provider.dialect
    prompt = [*reloaded(messages), rai.Message.user("And Rome?")]
    messages = client(other, tools=[weather]).generate(prompt).messages
    assert other.sent().count(secret) == (2 if second == provider.dialect else 0)
    assert all(text in other.sent() for text in ("Looking.", "Oslo", "Sunny.", PNG.base64()))

    client(provider.script("Bye.")).generate([*reloaded(messages), rai.Message.user("Thanks")])
    assert provider.sent().count(secret) == 2
    assert ran == ["Oslo", "Rome"]
    for body in (*other.bodies, *provider.bodies):
        for message in body.get("messages", ()):
            message.pop("reasoning_content", None)  # An extension, which OpenAI never sends.
    validate_all(other)
    validate_all(provider)


@both
def test_extra_body_and_headers_are_laid_over_ours(client):
    provider = Provider("anthropic", "Hi")
    search = {"type": "web_search_20250305", "name": "web_search"}
    extra = {"cache_control": None, "output_config": {"effort": "max"}, "tools": [search]}
    client(provider, tools=[bare], extra_body=extra, extra_headers={"X-Team": "a"}).generate("Hi")
    body = provider.bodies[0]
    assert "cache_control" not in body and body["output_config"] == {"effort": "max"}
    assert [tool["name"] for tool in body["tools"]] == ["bare", "web_search"]
    assert provider.requests[0].headers["x-team"] == "a"
    validate_all(provider)
    with pytest.raises(rai.SetupError, match="extra_body cannot set 'messages'"):
        client(provider).generate("Hi", extra_body={"messages": []})


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({}, "2026-10-21"),
        ({"temperature": 0}, "2023-06-01"),
        ({"extra_body": {"top_k": 5}}, "2023-06-01"),
        ({"extra_body": {"temperature": 1}}, "2023-06-01"),
    ],
)
def test_sampling_on_anthropic_uses_the_version_that_allows_it(options, version):
    provider = Provider("anthropic", "Hi")
    rai.Client(provider.model, api_key="k", transport=provider).generate("Hi", **options)
    assert provider.requests[0].headers["anthropic-version"] == version
