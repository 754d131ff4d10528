"""Tokens, the dashboard's cookie, and tickets: what each proves."""

import hmac
import math
import secrets
import time
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import StateStore
from runlens_stream.web.errors import UnauthorizedError
from runlens_stream.web.sign_outs import SIGN_IN_SECONDS, SignOuts

if TYPE_CHECKING:
    from jwt import PyJWK

COOKIE_PREFIX = "runlens_session_"


class Grant(NamedTuple):
    role: Literal["all", "publish", "ticket"]
    run_id: str | None = None  # the one run that a ticket opens
    expires: float | None = None
    sign_in: str | None = None  # the id that a cookie and all of its copies share


EVERYTHING = Grant("all")


class Credentials:
    def __init__(self, settings: Settings, state: StateStore) -> None:
        self.sign_outs = SignOuts(state)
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

    async def make_ticket(self, run_id: str, seconds: float) -> str:
        return await self._sign("ticket", seconds, run=run_id)

    async def check_ticket(self, ticket: str) -> Grant:
        claims = await self._verify("ticket", ticket, "run")
        return Grant("ticket", claims["run"], claims["exp"])

    async def cookie_name(self) -> str:
        """Cookies ignore ports, so only servers that take each other's cookies share a name."""
        return COOKIE_PREFIX + hmac.digest(await self._secret(), b"name", "sha256")[:6].hex()

    async def make_cookie(self, sign_in: str | None) -> str:
        """The cookie's value, for a sign-in that is renewed or, with None, for a new one."""
        return await self._sign("cookie", SIGN_IN_SECONDS, jti=sign_in or secrets.token_hex(16))

    async def check_cookie(self, cookie: str) -> Grant:
        claims = await self._verify("cookie", cookie, "jti")
        await self.sign_outs.check(claims["jti"])
        return Grant("all", expires=claims["exp"], sign_in=claims["jti"])

    async def _sign(self, kind: str, seconds: float, **own_claims: str) -> str:
        import jwt

        claims = {"aud": kind, "exp": math.ceil(time.time() + seconds), **own_claims}
        return jwt.encode(claims, await self._signing_key(), "HS256")

    async def _verify(self, kind: str, signed: str, own_claim: str) -> dict[str, Any]:
        import jwt

        key = await self._signing_key()
        try:
            return jwt.decode(
                signed, key, ["HS256"], {"require": ["exp", own_claim]}, audience=kind
            )
        except jwt.ExpiredSignatureError:
            raise UnauthorizedError(f"the {kind} has expired") from None
        except jwt.InvalidTokenError:
            raise UnauthorizedError(f"the {kind} is not valid") from None

    async def _signing_key(self) -> "PyJWK":
        from jwt import PyJWK
        from jwt.utils import base64url_encode

        return PyJWK({"kty": "oct", "k": base64url_encode(await self._secret()).decode()}, "HS256")

    async def _secret(self) -> bytes:
        # A new token revokes everything; the stored half keeps a ticket from giving the token away.
        if not self._key:
            stored = await self._state.setdefault("access", "key", secrets.token_hex(32))
            token = self._tokens[0][0] if self._tokens else b""
            self._key = hmac.digest(stored.encode(), token, "sha256")
        return self._key
