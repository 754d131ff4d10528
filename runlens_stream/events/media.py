"""Images, audio, video and files in a message: their type and size, never their bytes."""

from collections.abc import Iterator, Mapping
from typing import Any

_KINDS = ("image", "audio", "video")
# Where the dialects keep a part's details, when not in the part itself.
_HOLDERS = (
    *("source", "image_url", "audio_url", "video_url", "input_audio", "file", "resource"),
    *("inline_data", "inlineData", "file_data", "fileData", "image", "document", "video", "data"),
)
_PAYLOADS = (
    *("data", "base64", "bytes", "blob", "content", "file_data", "result", "image", "audio"),
    *("url", "uri", "image_url", "file_url", "file_uri", "fileUri"),
)
_MIME_TYPES = ("mime_type", "media_type", "mimeType", "mediaType", "image_mimetype")
_NAMES = ("filename", "title", "display_name", "name", "file_id")
_URL_SCHEMES = ("http://", "https://", "gs://", "s3://", "file://")
_DATA_URL_HEAD = 256


def media_part(kind: str, block: Mapping[str, Any]) -> dict[str, Any]:
    """`kind` is the dialect's word for the block, such as `input_image`."""
    details: dict[str, Any] = {}
    for holder in _holders(block):
        for key in _PAYLOADS:
            details = _describe(holder.get(key)) | details
        _take(details, "mime_type", holder, _MIME_TYPES)
        _take(details, "name", holder, _NAMES)
        if type(holder.get("size")) is int:
            details["size"] = holder["size"]
        if isinstance(holder.get("format"), str):
            details.setdefault("format", holder["format"])
    hints = f"{kind} {block.get('modality')} {details.get('mime_type', '').partition('/')[0]}"
    return {"type": next((word for word in _KINDS if word in hints), "file"), **details}


def _holders(block: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield block
    for key in _HOLDERS:
        if isinstance(inner := block.get(key), dict):
            yield from _holders(inner)


def _take(
    details: dict[str, Any], name: str, holder: Mapping[str, Any], keys: tuple[str, ...]
) -> None:
    for key in keys:
        if isinstance(holder.get(key), str):
            details.setdefault(name, holder[key])


def _describe(payload: object) -> dict[str, Any]:
    if isinstance(payload, bytes | bytearray):
        return {"size": len(payload)}
    if not isinstance(payload, str) or not payload:
        return {}
    if payload.startswith(_URL_SCHEMES):
        return {"url": payload}
    if payload.startswith("["):  # what the sanitizer left of a URL
        return {}
    if not payload.startswith("data:"):
        return {"size": _decoded_size(payload, 0)}
    head = payload[:_DATA_URL_HEAD].partition(",")[0]
    start = len(head) + 1
    size = _decoded_size(payload, start) if head.endswith(";base64") else len(payload) - start
    return {"mime_type": head.removeprefix("data:").partition(";")[0], "size": size}


def _decoded_size(base64: str, start: int) -> int:
    return (len(base64) - start - base64[-2:].count("=")) * 3 // 4
