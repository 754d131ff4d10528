"""The OpenAPI description, made from the same declarations and models that the routes use."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import DataclassField, ModelField, TypedDictField

from runlens_stream import __version__
from runlens_stream.web.bodies import JSON
from runlens_stream.web.credentials import COOKIE_PREFIX
from runlens_stream.web.endpoints import Endpoint
from runlens_stream.web.errors import ErrorBody

_REFERENCE = "#/components/schemas/{model}"
_PATH_PARAMETER = re.compile(r"\{(\w+)(?::\w+)?\}")
_SECURITY = {
    "token": {"type": "http", "scheme": "bearer"},
    "cookie": {
        "type": "apiKey",
        "in": "cookie",
        "name": f"{COOKIE_PREFIX}ID",
        "description": "Set by `POST /api/session`. ID differs with the store and the token.",
    },
    "ticket": {"type": "apiKey", "in": "query", "name": "ticket"},
}


class _ResponseSchema(GenerateJsonSchema):
    """A field that a factory fills is always sent, and has no default for a client to assume."""

    def field_is_required(
        self, field: ModelField | DataclassField | TypedDictField, total: bool
    ) -> bool:
        return "default_factory" in field["schema"] or super().field_is_required(field, total)


def describe_api(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def schema_of(kind: Any, generator: type[GenerateJsonSchema]) -> dict[str, Any]:
        # As a list's item, so that a model is a reference and not repeated in place.
        schema = TypeAdapter(list[kind]).json_schema(
            ref_template=_REFERENCE, schema_generator=generator
        )
        schemas.update(schema.get("$defs", {}))
        return {"schema": schema["items"]}

    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        success: dict[str, Any] = {"description": "Success"}
        if isinstance(endpoint.returns, str):
            success["content"] = {endpoint.returns: {}}
        elif endpoint.returns:
            success["content"] = {JSON: schema_of(endpoint.returns, _ResponseSchema)}
        failure = {
            "description": "A refusal that names its cause",
            "content": {JSON: schema_of(ErrorBody, _ResponseSchema)},
        }
        operation: dict[str, Any] = {
            "operationId": endpoint.handler.__name__,
            "description": inspect.getdoc(endpoint.handler),
            "parameters": _parameters(endpoint),
            "responses": {str(endpoint.status): success, "4XX": failure, "5XX": failure},
        }
        if endpoint.body:
            content = {
                media_type: schema_of(kind, GenerateJsonSchema)
                for media_type, kind in endpoint.body.items()
            }
            operation["requestBody"] = {"required": True, "content": content}
        paths.setdefault(_PATH_PARAMETER.sub(r"{\1}", endpoint.path), {})[
            endpoint.method.lower()
        ] = operation
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "runlens-stream",
            "version": __version__,
            "description": "The WebSocket at /api/ws is described in docs/streams.md.",
        },
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": _SECURITY},
        "security": [{}, *({name: []} for name in _SECURITY)],
    }


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in _PATH_PARAMETER.findall(endpoint.path)
    ]
    in_query = []
    for name, schema in endpoint.query.model_json_schema()["properties"].items():
        # A query parameter is left out rather than null, and a list of one needs no other form.
        plain = {
            key: value for key, value in schema.items() if key != "anyOf" and value is not None
        }
        in_query.append(
            {"name": name, "in": "query", "schema": plain | schema.get("anyOf", [{}])[0]}
        )
    return in_path + in_query
