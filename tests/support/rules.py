"""What each provider refuses in a request, as assertions. Written from their documentation."""

import json
import re

NAME = r"[A-Za-z0-9_-]{1,64}"


def chat(body):
    assert body.get("tools") or "tool_choice" not in body
    assert body["messages"][-1]["role"] != "assistant"
    waiting, seen = [], set()
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            assert isinstance(message["content"], str)
            continue
        assert not waiting, "a call has no result"
        assert message.get("content") or message.get("tool_calls")
        for call in message.get("tool_calls", ()):
            assert call["id"] and call["id"] not in seen
            assert re.fullmatch(NAME, call["function"]["name"])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            seen.add(call["id"])
            waiting.append(call["id"])
    assert not waiting, "a call has no result"


def responses(body):
    assert body["store"] is False
    assert body.get("tools") or "tool_choice" not in body
    assert all("strict" in tool for tool in body.get("tools", ()) if tool["type"] == "function")
    waiting, seen, items = [], set(), body["input"]
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        if item["type"] == "function_call":
            assert 0 < len(item["call_id"]) <= 64 and item["call_id"] not in seen
            assert re.fullmatch(NAME, item["name"])
            assert isinstance(json.loads(item["arguments"]), dict)
            seen.add(item["call_id"])
            waiting.append(item["call_id"])
        elif item["type"] == "function_call_output":
            assert item["call_id"] == waiting.pop(0)
        elif item["type"] == "reasoning":
            assert item.get("encrypted_content") or item.get("content")
            assert following.get("role") != "user"
        elif item.get("role") == "user":
            assert not waiting and item["content"]
    assert not waiting, "a call has no result"


def messages(body):
    assert body["max_tokens"] > 0
    assert body.get("tools") or "tool_choice" not in body
    for tool in body.get("tools", ()):
        schema = tool.get("input_schema", {"type": "object"})
        assert schema["type"] == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}
    waiting, seen = [], set()
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert answered == waiting, "results must all be in the very next message"
        assert all(block["type"] == "tool_result" for block in blocks[: len(answered)])
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            if block["type"] == "text":
                assert block["text"].strip()
            elif block["type"] == "thinking":
                assert block["signature"]
            elif block["type"] == "tool_use":
                assert re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]) and block["id"] not in seen
                assert re.fullmatch(NAME, block["name"]) and isinstance(block["input"], dict)
                seen.add(block["id"])
            elif block["type"] == "tool_result":
                assert block.get("content") not in ("", [])
                assert not block.get("is_error") or isinstance(block["content"], str)
    assert not waiting, "a call has no result"


def gemini(body):
    assert body["contents"][-1]["role"] == "user"
    waiting = []
    for content in body["contents"]:
        parts = content["parts"]
        assert parts
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        assert [(r["name"], r.get("id")) for r in results] == waiting
        assert len(results) in (0, len(parts))
        assert all(isinstance(value, str) for r in results for value in r["response"].values())
        calls = [part for part in parts if "functionCall" in part]
        assert all(isinstance(part["functionCall"]["args"], dict) for part in calls)
        waiting = [(p["functionCall"]["name"], p["functionCall"].get("id") or None) for p in calls]
        assert all(part.get("text") != "" or "thoughtSignature" in part for part in parts)
        assert not calls or any(part.get("thoughtSignature") for part in parts)
    assert not waiting, "a call has no result"


RULES = {"openai-chat": chat, "openai": responses, "anthropic": messages, "gemini": gemini}
