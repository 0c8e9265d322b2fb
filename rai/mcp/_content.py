"""Results in both directions: MCP's blocks of content, and our parts."""

from __future__ import annotations

from base64 import b64decode

from mcp import types

from .._values.errors import ToolError
from .._values.jsontext import dumps
from .._values.media import File, Image, Part
from .._values.messages import Message


def read_result(result: types.CallToolResult) -> str | list[Part]:
    """What a server's result gives the model. An error result is raised as a `ToolError`."""
    parts = [_part(block) for block in result.content]
    if result.structured_content is not None and not _texts(parts):
        parts.insert(0, dumps(result.structured_content))
    texts = _texts(parts)
    if result.is_error:
        raise ToolError("\n".join(texts) or "The tool failed and gave no reason.")
    return "\n".join(texts) if texts == parts else parts


def write_result(answer: Message) -> types.CallToolResult:
    """The answer to a call of one of our tools, for an MCP client."""
    blocks = [_block(part) for part in answer.parts]
    return types.CallToolResult(content=blocks, is_error=answer.is_error)


def _texts(parts: list[Part]) -> list[str]:
    return [part for part in parts if isinstance(part, str)]


def _part(block: types.ContentBlock) -> Part:
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    if isinstance(content, types.ResourceLink):
        return _note(content.uri, content.mime_type)
    if isinstance(content, types.BlobResourceContents):
        return _media(content.blob, content.mime_type) or _note(content.uri, content.mime_type)
    return _media(content.data, content.mime_type) or _note("content", content.mime_type)


def _media(encoded: str, media_type: str | None) -> Image | File | None:
    """Text, or a format that is known by its bytes. Providers refuse anything else."""
    text_type = media_type if media_type and media_type.startswith("text/") else ""
    try:
        file = File(b64decode(encoded), text_type)
    except ValueError:
        return None
    return Image(file.data) if file.media_type.startswith("image/") else file


def _note(subject: str, media_type: str | None) -> str:
    return f"[Not shown: {subject} of type {media_type}]"


def _block(part: Part) -> types.ContentBlock:
    if isinstance(part, str):
        return types.TextContent(text=part)
    if isinstance(part, Image):
        return types.ImageContent(data=part.base64(), mime_type=part.media_type)
    file = types.BlobResourceContents(uri="rai:file", blob=part.base64(), mime_type=part.media_type)
    return types.EmbeddedResource(resource=file)
