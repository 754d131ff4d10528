"""Which of a run's files may leave, and the manifest that lists them. These functions block.

It is an allowlist: a file must be listed, be regular, lie inside, and be private by no name.
"""

import os
import posixpath
import re
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, Field

from runlens_stream.errors import InvalidEventError, NotFoundError, RunCorruptError
from runlens_stream.events.codec import parse_json
from runlens_stream.events.limits import MIB
from runlens_stream.events.sanitize import sanitize_event_data, sanitize_text
from runlens_stream.events.sanitizing.names import Telling, read_name
from runlens_stream.explain.summary import RunSummary

Scope = Literal["artifacts", "manifest"]

MANIFEST = "manifest.json"
VIEWS = {
    "llm.": "runtime/llm_events.jsonl",
    "tool.": "runtime/tool_calls.jsonl",
    "permission.": "runtime/permission_events.jsonl",
    "hook.": "runtime/hook_events.jsonl",
    "recovery.": "runtime/recovery_events.jsonl",
    "": "runtime/agent_trace.jsonl",
}
# Prefixes, so that rotated, archived and set-aside copies are covered too.
_PRIVATE = ("message_history.jsonl", "events.jsonl", *map(posixpath.basename, VIEWS.values()))
# Keys and credentials: by a file's ending, by a well-known name, or by the folder that holds them.
_KEY_FILE = re.compile(
    r"""(?: .*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|tfstate|tfvars|env)
          | id_(?:rsa|dsa|ecdsa|ed25519)(?!.*\.pub\Z).* | ssh_host_\w+_key
          | [._]?(?:netrc|npmrc|pypirc|pgpass|htpasswd|my\.cnf|s3cfg|boto|dockercfg)
          | (?:.*[._-])?kubeconfig(?:\.\w+)? | .*(?:service[_-]?account|adminsdk).*\.json
          | \.(?:ssh|aws|azure|gnupg|kube|docker)
        ) (?:\.(?:bak|backup|old|orig|txt|json|gz|\d+)|~)*""",
    re.VERBOSE,
)
# Code and writing about secrets, such as token.py or password-policy.pdf, are not secrets.
_NOT_DATA = re.compile(r".*\.(?:md|rst|html|pdf|png|jpe?g|svg|py|[jt]sx?|go|rs|java|rb|c|h|css)")
_PLAINLY_SECRET = ("credentials", "passwords")
_MAX_DOCUMENTS = 10_000
_MAX_MANIFEST_BYTES = 16 * MIB


class Document(BaseModel):
    path: str
    audience: str = "user"
    description: str = ""
    sensitivity: str = "normal"
    kind: str = "artifact"


class Plugin(BaseModel):
    name: str | None
    version: str | None


class Manifest(BaseModel):
    run_id: str
    status: str
    plugin: Plugin
    schema_version: str = "1"
    documents: list[Document] = Field(description="Only those that can be fetched.")


def our_manifest(folder: Path, run_id: str, summary: RunSummary) -> Manifest:
    """Lists the files under artifacts/."""
    paths = sorted(path for path in _artifact_paths(folder) if _resolve(folder, path, "artifacts"))
    return Manifest(
        run_id=run_id,
        status=summary.outcome,
        plugin=Plugin(name=summary.plugin, version=summary.plugin_version),
        documents=[Document(path=path, description=posixpath.basename(path)) for path in paths],
    )


def _artifact_paths(folder: Path) -> Iterator[str]:
    found = 0
    for parent, folders, files in os.walk(folder / "artifacts"):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            path = os.path.relpath(f"{parent}/{name}", folder)
            if not name.startswith(".") and (found := found + 1) <= _MAX_DOCUMENTS:
                yield path
        if found >= _MAX_DOCUMENTS:
            return


def their_manifest(folder: Path, run_id: str, summary: RunSummary, scope: Scope) -> Manifest:
    """What another writer's manifest lists, less all that may not leave."""
    given = _read_manifest(folder)
    documents: dict[str, Document] = {}
    for entry in (*_entries(given.get("documents")), *_entries(given.get("files")))[
        :_MAX_DOCUMENTS
    ]:
        path = posixpath.normpath(entry["path"])
        if path not in documents and _resolve(folder, path, scope):
            texts = {key: value for key, value in entry.items() if isinstance(value, str)}
            documents[path] = Document.model_validate(
                sanitize_event_data(texts, folder) | {"path": path}
            )
    plugin = given.get("plugin")
    plugin = plugin if isinstance(plugin, dict) else {"name": plugin}
    name, version = (
        None if plugin.get(k) is None else sanitize_text(str(plugin[k]))
        for k in Plugin.model_fields
    )
    return Manifest(
        run_id=run_id,
        status=summary.outcome,
        plugin=Plugin(name=name or summary.plugin, version=version or summary.plugin_version),
        schema_version=sanitize_text(str(given.get("schema_version", "1"))),
        documents=list(documents.values()),
    )


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        with open_inside(folder, MANIFEST) as file:
            content = file.read(_MAX_MANIFEST_BYTES + 1)
    except NotFoundError:
        return {}
    cause = f"over {_MAX_MANIFEST_BYTES} bytes"
    try:
        if len(content) <= _MAX_MANIFEST_BYTES:
            manifest, cause = parse_json(content), "not a JSON object"
            if isinstance(manifest, dict):
                return manifest
    except InvalidEventError as error:
        cause = error.message
    raise RunCorruptError(
        f"the run's {MANIFEST} is {cause}", reason=cause, line=None, last_good_sequence=None
    )


def _entries(listed: object) -> Iterator[dict[str, Any]]:
    """A list of paths or of objects, or an object of either."""
    named = (
        listed.items()
        if isinstance(listed, dict)
        else [(None, e) for e in listed]
        if isinstance(listed, list)
        else ()
    )
    for name, entry in named:
        fields = {"path": name} | entry if isinstance(entry, dict) else {"path": entry}
        if isinstance(fields["path"], str):
            yield fields


def _is_private(name: str) -> bool:
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    is_ours = plain.startswith(".runlens") or plain.lstrip(".").startswith(_PRIVATE)
    return is_ours or plain.startswith(".env") or _holds_credentials(name)


def _holds_credentials(name: str) -> bool:
    spelled = unicodedata.normalize("NFKC", name).strip()
    if _KEY_FILE.fullmatch(spelled.casefold()):
        return True
    stem, _, ending = spelled.lstrip(".").partition(".")
    if _NOT_DATA.fullmatch(spelled.casefold()) and stem.casefold() not in _PLAINLY_SECRET:
        return False
    parts = (stem, *ending.split("."))
    return any(read_name(part).telling is Telling.SURE for part in parts) or (
        spelled.casefold() in ("auth.json", "tokens.json", "keys.json")
    )


def _resolve(folder: Path, path: str, scope: Scope) -> str | None:
    """Where a listed path really leads, relative to the run, if it may be served."""
    # A name that the sanitizer would change holds a secret or cannot be written as JSON.
    if path.startswith("/") or not path.isprintable() or sanitize_text(path) != path:
        return None
    try:
        resolved = (folder / path).resolve(strict=True).relative_to(folder)
        status = (folder / resolved).stat()
    except (OSError, ValueError, RuntimeError):
        return None
    names = (*path.split("/"), *resolved.parts)
    if ".." in names or any(map(_is_private, names)) or not _is_plain_file(status):
        return None
    is_artifact = len(resolved.parts) > 1 and resolved.parts[0] == "artifacts"
    return str(resolved) if is_artifact or scope == "manifest" else None


def _is_plain_file(status: os.stat_result) -> bool:
    """A second hard link could be any file at all."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def open_document(folder: Path, manifest: Manifest, path: str, scope: Scope) -> BinaryIO:
    """Raises NotFoundError, with the same words whatever the reason."""
    is_listed = any(document.path == path for document in manifest.documents)
    if is_listed and (resolved := _resolve(folder, path, scope)):
        file = open_inside(folder, resolved)
        if _is_plain_file(os.fstat(file.fileno())):
            return file
        file.close()
    raise NotFoundError("the run has no such document")


def open_inside(folder: Path, path: str) -> BinaryIO:
    """Open a regular file one name at a time, so that no link, even a new one, is followed."""
    descriptors = []
    try:
        descriptors.append(os.open(folder, os.O_RDONLY | os.O_NOFOLLOW))
        for name in path.split("/"):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptors.append(os.open(name, flags, dir_fd=descriptors[-1]))
        if stat.S_ISREG(os.fstat(descriptors[-1]).st_mode):
            return open(descriptors.pop(), "rb")
    except OSError:
        pass
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    raise NotFoundError("the run has no such document")
