"""A provider's error body, made into the error that says what to do next.

The body decides, since the status often misleads. The tables serve every dialect, because
gateways and compatible servers pass on each other's errors.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from .._values.effects import Head
from .._values.errors import AuthenticationFailed, ContextOverflow, ProviderError, RateLimited
from .._values.jsontext import Json, dig, loads, shorten

_SPENT = (
    r'"(insufficient_quota|billing_hard_limit_reached|credit_balance_exhausted|usage_not_included'
    r'|\w{0,40}(spend|usage)_limit_(reached|exceeded))"|credit balance is too low'
    r'|"quotaId": "[^"]*PerDay'
)
_OVERFLOW = (
    r"(?i)context_length_exceeded|exceed_context_size|maximum (context|prompt) length"
    r"|(prompt|input) is too long|reduce the length of the messages|input token count"
    r"|exceeds? (the )?(available )?context (window|limit|size)|than the (model's )?context length"
)
_BAD_KEY = r"API_KEY_INVALID|invalid_api_key|Incorrect API key"
# The server itself rejected the model's call. Another sample may well be valid.
_BAD_SAMPLE = '"tool_use_failed"'
# What an error inside a 200 stands for, by its code or type. Any other is a 500.
_STATUSES = {
    r"authentication": 401,
    r"billing_error": 402,
    r"permission": 403,
    r"not_found": 404,
    r"request_too_large": 413,
    r"rate_limit|slow_down|quota|_limit_": 429,
    r"overloaded": 529,
    r"timeout": 504,
    r"server_error": 500,
    r"invalid|policy|image|unsupported|content_filter|context": 400,
}
_HINTS = (r'"retryDelay": "([\d.]+)(s)"', r"try again in ([\d.]+) ?(ms|s)")
_REQUEST_IDS = ("x-request-id", "request-id", "x-oai-request-id", "apim-request-id")


def failure(
    who: str, head: Head, body: str, now: float, redact: Callable[[str], str]
) -> ProviderError:
    """Classify a refusal. `now` is seconds since the epoch, for a hint given as a date."""
    status, headers = head.status, head.headers
    document, error = _parse(body)
    if document:
        # What a body quotes of the request, or of the model's words, must not decide.
        error.pop("failed_generation", None)
        body = json.dumps(error, ensure_ascii=False)
    said = shorten(redact(_message(error) or " ".join(body.split())), 2000) or "(no message)"
    for name in ("code", "param"):
        if (value := error.get(name)) and isinstance(value, str):
            said += f" [{name}={shorten(redact(value))}]"
    if status < 300:
        status = _implied_status(error)
    kind, advice = ProviderError, ""
    retryable = status in (408, 409, 429) or status >= 500 or _BAD_SAMPLE in body
    if status == 402 or re.search(_SPENT, body):
        kind = ProviderError if status in (400, 402) else RateLimited
        retryable, advice = False, "The account's quota or credit is spent."
    elif status != 429 and re.search(_OVERFLOW, body):
        kind, retryable, advice = ContextOverflow, False, "Trim it with messages.last(n)."
    elif status == 401 or re.search(_BAD_KEY, body):
        kind, retryable = AuthenticationFailed, False
        advice = "Check the key. With base_url=, only api_key= gives one."
        advice = "Run `codex` and log in again." if who.startswith("codex:") else advice
    elif status == 429:
        kind = RateLimited
    elif status < 400:
        advice = "Redirects are not followed: give the final address as base_url=."
    elif status == 404:
        advice = "Check the model's name and the base URL, which often ends in /v1."
    if not advice and (override := headers.get("x-should-retry")) in ("true", "false"):
        retryable = override == "true"
    ids = [*map(headers.get, _REQUEST_IDS), document.get("request_id")]
    return kind(
        f"{who} answered {status}: {said}{advice and f' ({advice})'}",
        status=status,
        retryable=retryable,
        request_id=next((redact(found) for found in ids if found and isinstance(found, str)), None),
        retry_after=_wait_hint(headers, body, now),
    )


def _parse(body: str) -> tuple[Json, Json]:
    """The body as an object, and the object in it that describes the error."""
    try:
        document = loads(body)
    except ValueError:
        return {}, {}
    if isinstance(document, list) and document:
        document = document[0]
    if not isinstance(document, dict):
        return {}, {}
    error = document.get("error")
    return document, error if isinstance(error, dict) else document


def _message(error: Json) -> str:
    upstream = dig(error, "metadata", "raw")
    texts = [error.get("message"), error.get("error"), error.get("detail"), upstream]
    return ": ".join([text for text in texts if text and isinstance(text, str)])


def _implied_status(error: Json) -> int:
    for number in (error.get("status_code"), error.get("code")):
        if re.fullmatch(r"[45][0-9][0-9]", code := str(number)):
            return int(code)
    for word in (error.get("code"), error.get("type")):
        for pattern, status in _STATUSES.items():
            if isinstance(word, str) and re.search(pattern, word):
                return status
    return 500


def _wait_hint(headers: Mapping[str, str], body: str, now: float) -> float | None:
    stated = headers.get("retry-after", "")
    hints = [(headers.get("retry-after-ms", ""), "ms"), (stated, "s")]
    if stated[:1].isalpha():
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(stated):
                hints.append((str(mktime_tz(date) - now), "s"))
    hints += [(found[1], found[2]) for hint in _HINTS if (found := re.search(hint, body))]
    for number, unit in hints:
        with suppress(ValueError):
            if 0 <= (seconds := float(number) / (1000 if unit == "ms" else 1)) < math.inf:
                return seconds
    return None
