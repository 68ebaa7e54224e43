"""JSON, errors and the page as responses."""

from collections.abc import Mapping
from pathlib import Path

from starlette.responses import FileResponse, Response

from threadlog.cli.output import json_text
from threadlog.schemas.errors import InvalidInput, NotFound, ThreadlogError

STATIC = Path(__file__).with_name("static")


def json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_text(value), status, headers, "application/json")


def problem(status: int, error: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json({"error": error, "message": message}, status, headers)


def failure(error: ThreadlogError) -> Response:
    status = 400 if isinstance(error, InvalidInput) else 404 if isinstance(error, NotFound) else 503
    return problem(status, type(error).__name__, str(error))


def page(status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return FileResponse(STATIC / "index.html", status, headers)
