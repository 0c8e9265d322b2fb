"""Providers, one row each. A key goes only to its row's address or to its `url_variable`'s."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .dialect import FORMAT_APART, FORMAT_UNSEEN, NO_FORCING, Dialect
from .dialects import chat
from .dialects.anthropic import Messages
from .dialects.chat import Chat
from .dialects.gemini import Gemini
from .dialects.responses import Codex, Responses

BEARER = "authorization"


class Preset(NamedTuple):
    """How to reach a provider.

    Attributes:
        url: Its base URL; empty if every account has its own.
        keys: Variables that may hold the key, in order, each with the header to send it in.
        url_variable: The variable that moves it to another address.
        quirks: What is known of it beforehand. Refusals reveal the rest.
        elsewhere: The quirks to assume at another address, if those differ.
        version: What to add to a base URL that does not end in a version.
        needs_key: False for servers that people run themselves.
        account: Variables that go with a key from the environment, each with its header.
    """

    dialect: type[Dialect]
    url: str
    keys: Mapping[str, str]
    url_variable: str
    quirks: tuple[str, ...] = ()
    elsewhere: tuple[str, ...] | None = None
    version: str = ""
    needs_key: bool = True
    account: Mapping[str, str] = {}


def _hosted(name: str, url: str, *quirks: str) -> Preset:
    # On many hosts an output schema suppresses tool calls, and no error says so.
    keys = {f"{name}_API_KEY": BEARER}
    return Preset(Chat, url, keys, f"{name}_BASE_URL", (FORMAT_APART, *quirks))


def _local(name: str, url: str, *quirks: str) -> Preset:
    return _hosted(name, url, FORMAT_UNSEEN, *quirks)._replace(version="/v1", needs_key=False)


_OPENAI = Preset(
    Responses,
    "https://api.openai.com/v1",
    {"OPENAI_API_KEY": BEARER},
    "OPENAI_BASE_URL",
    account={"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"},
)
_AZURE = Preset(
    Responses, "", {"AZURE_OPENAI_API_KEY": BEARER}, "AZURE_OPENAI_ENDPOINT", version="/openai/v1"
)

PRESETS = {
    "openai": _OPENAI,
    "openai-chat": _OPENAI._replace(
        dialect=Chat, quirks=(chat.NEW_CAP, chat.STORES), elsewhere=(FORMAT_APART,)
    ),
    "azure": _AZURE,
    "azure-chat": _AZURE._replace(dialect=Chat, quirks=(chat.NEW_CAP,)),
    "anthropic": Preset(
        Messages,
        "https://api.anthropic.com",
        {"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": BEARER},
        "ANTHROPIC_BASE_URL",
        version="/v1",
    ),
    "gemini": Preset(
        Gemini,
        "https://generativelanguage.googleapis.com",
        {"GOOGLE_API_KEY": "x-goog-api-key", "GEMINI_API_KEY": "x-goog-api-key"},
        "GOOGLE_GEMINI_BASE_URL",
        version="/v1beta",
    ),
    "codex": Preset(Codex, "https://chatgpt.com/backend-api/codex", {}, ""),
    "openrouter": _hosted(
        "OPENROUTER", "https://openrouter.ai/api/v1", chat.NESTED_EFFORT, chat.CLAUDE_CACHE
    ),
    "groq": _hosted("GROQ", "https://api.groq.com/openai/v1"),
    "deepseek": _hosted(
        "DEEPSEEK",
        "https://api.deepseek.com",
        chat.JSON_OBJECT,
        FORMAT_UNSEEN,
        chat.NEEDS_REASONING,
    ),
    "mistral": _hosted(
        "MISTRAL", "https://api.mistral.ai/v1", chat.SHORT_IDS, chat.NO_STREAM_OPTIONS
    ),
    "xai": _hosted("XAI", "https://api.x.ai/v1"),
    "together": _hosted("TOGETHER", "https://api.together.xyz/v1"),
    "ollama": _local("OLLAMA", "http://localhost:11434", NO_FORCING),
    "llamacpp": _local("LLAMACPP", "http://127.0.0.1:9931", NO_FORCING),
    "vllm": _local("VLLM", "http://localhost:8000", chat.NEW_CAP),
}
