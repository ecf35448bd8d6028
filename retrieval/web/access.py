"""Who may use the server: the rules on Host, Origin and the token."""

import ipaddress
import re
import secrets
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retrieval.errors import InputError

_TOKEN = re.compile(r"[A-Za-z0-9_.~-]{16,}")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::([0-9]{1,5}))?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    """Every request needs the token, since any user of this machine can connect to its loopback."""

    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    names: frozenset[str] = frozenset({"localhost"})

    @classmethod
    def for_address(cls, host: str, token: str | None = None, names: Iterable[str] = ()) -> Self:
        """The rules for listening on `host`. A missing token is made up."""
        if token is not None and not _TOKEN.fullmatch(token):
            raise InputError("A token needs 16 or more letters, digits, or any of - _ . ~")
        known = {"localhost"}
        for name in names:
            if not (parts := _HOST.fullmatch(name.lower())):
                raise InputError(f"--allow-host takes a name such as photos.example.org, not {name!r}.")
            known.add(parts[1] or parts[2])
        if not _is_loopback(host):
            machine = socket.gethostname().lower()
            known |= {host.lower(), machine, f"{machine}.local"}
        return cls(token or cls().token, frozenset(known))

    def answers_to(self, name: str) -> bool:
        """A stranger can point a name of theirs at this machine, but not a numeric address."""
        return name in self.names or _address(name) is not None

    def is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self.token.encode())


class Guard:
    """Applies `Access` before anything else sees a request, and adds the protective headers."""

    def __init__(self, app: ASGIApp, access: Access, body_limit: int) -> None:
        self.app, self.access, self.body_limit = app, access, body_limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        own_answer = self._intercept(Request(scope)) if scope["type"] == "http" else None
        await (own_answer or self.app)(scope, receive, send_protected)

    def _intercept(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        parts = _HOST.fullmatch(host)
        if not parts or not self.access.answers_to(parts[1] or parts[2]):
            return _refusal(403, "This server does not answer to that host name. See --allow-host.")
        if _is_foreign(request, host):
            return _refusal(403, "This server does not answer requests made by other sites.")
        cookie = f"retrieval-token-{parts[3] or ''}"  # Browsers share cookies between a host's ports.
        if request.method == "GET" and self.access.is_token(request.query_params.get("token", "")):
            rest = request.url.remove_query_params("token")
            path = "/" + rest.path.lstrip("/\\")  # Two slashes would name another host.
            response = RedirectResponse(f"{path}?{rest.query}" if rest.query else path, 303)
            response.set_cookie(cookie, self.access.token, httponly=True, secure=rest.is_secure)
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.access.is_token(bearer) or self.access.is_token(request.cookies.get(cookie, "")):
            length = request.headers.get("content-length", "")
            if length.isdecimal() and float(length) > self.body_limit:
                return _refusal(413, f"The upload is over {self.body_limit / 1e6:g} MB. See --upload-limit.")
            return None
        refusal = _refusal(
            401, "This server needs its token. Open the address that `retrieval serve` printed."
        )
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal


def _is_foreign(request: Request, host: str) -> bool:
    """Another site may link to a page, and do nothing else. Its <img> tags send no Origin."""
    headers = request.headers
    if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
        return True
    is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"
