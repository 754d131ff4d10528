"""Tokens, the dashboard's cookie, and tickets: what each proves."""

import hmac
import math
import secrets
import time
from typing import TYPE_CHECKING, Literal, NamedTuple

from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import StateStore
from runlens_stream.web.errors import UnauthorizedError

if TYPE_CHECKING:
    from jwt import PyJWK

COOKIE = "runlens_session"


class Grant(NamedTuple):
    role: Literal["all", "publish", "ticket"]
    run_id: str | None = None  # the one run that a ticket opens
    expires: float | None = None


EVERYTHING = Grant("all")


class Credentials:
    def __init__(self, settings: Settings, state: StateStore) -> None:
        self._state = state
        self._tokens = [
            (token.get_secret_value().encode(), grant)
            for token, grant in (
                (settings.token, EVERYTHING),
                (settings.publish_token, Grant("publish")),
            )
            if token
        ]
        self._key = b""

    def check_token(self, token: bytes) -> Grant:
        for known, grant in self._tokens:
            if hmac.compare_digest(token, known):
                return grant
        raise UnauthorizedError("the token is not valid")

    async def sign(self, seconds: float, run_id: str | None) -> str:
        """A ticket for one run or, with no run, the value of the cookie."""
        import jwt

        kind = "cookie" if run_id is None else "ticket"
        claims = {"aud": kind, "run": run_id, "exp": math.ceil(time.time() + seconds)}
        return jwt.encode(claims, await self._signing_key(), "HS256")

    async def verify(self, signed: str, kind: Literal["cookie", "ticket"]) -> Grant:
        import jwt

        key = await self._signing_key()
        try:
            claims = jwt.decode(signed, key, ["HS256"], {"require": ["exp"]}, audience=kind)
        except jwt.ExpiredSignatureError:
            raise UnauthorizedError(f"the {kind} has expired") from None
        except jwt.InvalidTokenError:
            raise UnauthorizedError(f"the {kind} is not valid") from None
        return Grant("all" if kind == "cookie" else "ticket", claims["run"], claims["exp"])

    async def _signing_key(self) -> "PyJWK":
        from jwt import PyJWK
        from jwt.utils import base64url_encode

        # A new token revokes everything; the stored half keeps a ticket from giving the token away.
        if not self._key:
            stored = await self._state.setdefault("access", "key", secrets.token_hex(32))
            token = self._tokens[0][0] if self._tokens else b""
            self._key = hmac.digest(stored.encode(), token, "sha256")
        return PyJWK({"kty": "oct", "k": base64url_encode(self._key).decode()}, "HS256")
