"""What every request passes through: the access rules, the safety headers and the counters."""

import time
from urllib.parse import unquote

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadlog.server.access import Access
from threadlog.server.metrics import Traffic
from threadlog.server.responses import page, problem

_KEPT_ESCAPED = str.maketrans({"%": "%25", "/": "%2F", "\0": "%00"})
_SAFETY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, access: Access, traffic: Traffic) -> None:
        self._app, self._access, self._traffic = app, access, traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.monotonic()
        scope["path"] = _with_slashes_escaped(scope["raw_path"])

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SAFETY_HEADERS)
                route = getattr(scope.get("route"), "path", "other")
                self._traffic.note(route, message["status"], time.monotonic() - began)
            await send(message)

        return await (self._refusal(scope) or self._app)(scope, receive, sending)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        if not self._access.accepts_host(headers.get("host", "")):
            return problem(400, "UnknownHost", "this server does not go by that name; see --allow-host")
        if scope["method"] != "GET":
            return problem(405, "ReadOnly", "this server only reads", {"allow": "GET"})
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and path != "/":
            return problem(403, "CrossSite", "pages of other sites may not use this server")
        if path.startswith("/static/") or self._access.accepts_credentials(headers):
            return None
        challenge = {"www-authenticate": "Bearer"}
        if path == "/":
            return page(401, challenge)  # It holds no data, and asks for the token.
        return problem(401, "TokenRequired", "send the token as `Authorization: Bearer TOKEN`", challenge)


def _with_slashes_escaped(raw_path: bytes) -> str:
    """A slash in an id must not divide the path, nor a NUL reach a file name. `PathId` undoes this."""
    segments = raw_path.decode("latin-1").split("/")
    return "/".join(unquote(segment).translate(_KEPT_ESCAPED) for segment in segments)
