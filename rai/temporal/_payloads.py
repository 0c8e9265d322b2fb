"""What travels through Temporal: plain JSON, of a size that it accepts."""

import re
from dataclasses import astuple
from typing import Any

from .._values import errors, jsontext, saved

MAX_BYTES, TOO_LARGE = 1_900_000, "is over 1.9 MB, and Temporal's limit for a payload is 2 MB"
_FACTS = "retryable", "status", "request_id", "retry_after"


def fits(payload: object) -> bool:
    return len(jsontext.dumps_ascii(payload)) <= MAX_BYTES


def pack(error: errors.Error) -> jsontext.Json:
    # A user's own transport may have let a library's words through.
    text = re.sub(r"(?s)^(The request to \S+ failed: \w+): .*", r"\1.", str(error))[:2000]
    facts = {k: v for k, v in vars(error).items() if k in _FACTS}
    facts["reply"] = saved.dump([error.reply]) if isinstance(error, errors.ModelError) else None
    facts["kind"] = next(c.__name__ for c in type(error).__mro__ if c in vars(errors).values())
    return facts | {"text": text, "issues": [*map(astuple, getattr(error, "issues", ()))]}


def unpack(kind: str, text: str, reply: str | None, issues: Any, **facts: Any) -> Any:
    issues = [errors.ToolArgumentIssue(*issue) for issue in issues]
    return vars(errors)[kind](text, reply=reply and saved.load(reply)[0], issues=issues, **facts)
