"""A provider's error body, made into the error that says what to do next.

The body decides, since the status often misleads. The tables serve every dialect, because
gateways and compatible servers pass on each other's errors.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._values.errors import AuthenticationFailed, ContextOverflow, ProviderError, RateLimited
from .._values.jsontext import Json, dig, shorten

_SPENT = (
    r"insufficient_quota|billing_hard_limit|credit_balance_exhausted|_spend_limit_|usage_limit_"
    r'|usage_not_included|credit balance is too low|"quotaId":\s*"[^"]*PerDay'
)
_OVERFLOW = (
    r"(?i)context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|reduce the length of the messages|input token count|exceeds? the context window"
    r"|maximum prompt length"
)
_BAD_KEY = r"API_KEY_INVALID|invalid_api_key|Incorrect API key"
# The server itself rejected the model's call. Another sample may well be valid.
_BAD_SAMPLE = r"tool_use_failed"
# What an error inside a 200 stands for, by its code or type. Any other is a 500.
_STATUSES = {
    r"authentication": 401,
    r"billing_error": 402,
    r"permission": 403,
    r"not_found": 404,
    r"request_too_large": 413,
    r"rate_limit|slow_down": 429,
    r"overloaded": 529,
    r"timeout": 504,
    r"server_error": 500,
    r"invalid|policy|image|unsupported|content_filter|context": 400,
}
_HINTS = (r'"retryDelay":\s*"([\d.]+)(s)"', r"try again in ([\d.]+) ?(ms|s)")
_REQUEST_IDS = ("x-request-id", "request-id", "x-oai-request-id", "apim-request-id")


def failure(
    who: str, status: int, headers: Mapping[str, str], body: str, now: float
) -> ProviderError:
    """Classify a refusal. `now` is seconds since the epoch, for a hint given as a date."""
    document, error = _parse(body)
    said = _message(error) or " ".join(body.split()) or "(no message)"
    if status < 300:
        status = _implied_status(error)
    kind, advice = ProviderError, ""
    retryable = status in (408, 409, 429) or status >= 500 or bool(re.search(_BAD_SAMPLE, body))
    if status == 402 or re.search(_SPENT, body):
        kind = ProviderError if status in (400, 402) else RateLimited
        retryable, advice = False, "The account's quota or credit is spent."
    elif status != 429 and re.search(_OVERFLOW, body):
        kind, retryable, advice = ContextOverflow, False, "Trim it with messages.last(n)."
    elif status == 401 or re.search(_BAD_KEY, body):
        kind, retryable, advice = AuthenticationFailed, False, "Check the key or login."
    elif status == 429:
        kind = RateLimited
    elif status < 400:
        advice = "Redirects are not followed: give the final address as base_url=."
    if not advice and (override := headers.get("x-should-retry")) in ("true", "false"):
        retryable = override == "true"
    ids = [*map(headers.get, _REQUEST_IDS), document.get("request_id")]
    return kind(
        f"{who} answered {status}: {shorten(said, 2000)}{advice and f' ({advice})'}",
        status=status,
        retryable=retryable,
        request_id=next((found for found in ids if found and isinstance(found, str)), None),
        retry_after=_wait_hint(headers, body, now),
    )


def _parse(body: str) -> tuple[Json, Json]:
    """The body as an object, and the object in it that describes the error."""
    try:
        document: Any = json.loads(body)
    except (ValueError, RecursionError):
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
        if isinstance(number, int) and 400 <= number < 600:
            return number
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
