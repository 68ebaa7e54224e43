"""The ASGI application over one open log."""

from contextlib import suppress
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response
from starlette.staticfiles import StaticFiles

from threadlog.handle import ThreadLog
from threadlog.schemas.errors import ThreadlogError
from threadlog.server import api, metrics, models
from threadlog.server.access import Access
from threadlog.server.guard import Guard
from threadlog.server.health import Doctor, Probe
from threadlog.server.responses import STATIC, failure, json, page, problem


def create_app(log: ThreadLog, access: Access) -> FastAPI:
    app = FastAPI(
        title="threadlog",
        version="1",
        summary="Agent runs, read from their log.",
        docs_url=None,  # Both viewers load their code from another site.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            ThreadlogError: _explain_failure,
            RequestValidationError: _explain_parameters,
            HTTPException: _explain_status,
        },
    )
    app.state.sources = sources = api.Sources(log)
    doctor, counting, traffic = Doctor(log.engine), Probe(lambda: metrics.count(log)), metrics.Traffic()
    app.add_middleware(Guard, access=access, traffic=traffic)
    app.include_router(api.router)
    app.mount("/static", StaticFiles(directory=STATIC))

    @app.get("/health", response_model=models.Health, responses={503: {"model": models.Health}})
    async def get_health() -> Response:
        """200 only if the log answers and the projection reaches its end, each within three seconds."""
        health = await doctor.examine()
        return json(health, 200 if health.status == "ok" else 503)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """For Prometheus."""
        health, counts = await doctor.examine(), None
        if health.status == "ok":
            with suppress(ThreadlogError, TimeoutError):
                counts = await counting.result()
        text = metrics.render(health, counts, traffic, sources.streams.count)
        return Response(text, media_type=metrics.CONTENT_TYPE)

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return page()

    if access.token is not None:
        _describe_token(app.openapi())
    return app


def _describe_token(description: dict[str, Any]) -> None:
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]


async def _explain_failure(request: Request, error: ThreadlogError) -> Response:
    return failure(error)


async def _explain_parameters(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    reason = "there is no such parameter" if first["type"] == "extra_forbidden" else first["msg"]
    return problem(400, "InvalidInput", f"{first['loc'][1]}: {reason}")


async def _explain_status(request: Request, error: HTTPException) -> Response:
    name = HTTPStatus(error.status_code).phrase.replace(" ", "")
    return problem(error.status_code, name, "see /openapi.json for what is here", error.headers)
