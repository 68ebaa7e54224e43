"""The application on a socket."""

import socket

import uvicorn

from threadlog.handle import ThreadLog
from threadlog.schemas.errors import InvalidInput
from threadlog.server.access import Access
from threadlog.server.app import create_app

MAX_CONNECTIONS = 512
SHUTDOWN_SECONDS = 5


class Server(uvicorn.Server):
    """Listens as soon as it is made. `run()` answers until SIGINT, SIGTERM or `should_exit`."""

    def __init__(self, log: ThreadLog, access: Access, port: int) -> None:
        app = create_app(log, access)
        self._streams = app.state.sources.streams
        self._socket = _listen("127.0.0.1" if access.host == "localhost" else access.host, port)
        host, port = self._socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                lifespan="off",
                ws="none",
                limit_concurrency=MAX_CONNECTIONS,
                timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            )
        )

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        with self._socket:
            await super().serve([self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._streams.stopping.set()
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InvalidInput(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # Connections inherit this. asyncio would not set it, as the socket names no protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
