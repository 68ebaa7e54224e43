"""A PostgreSQL server of one's own on loopback, for tests and benchmarks."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.brokers.compose import free_ports

_UNPRIVILEGED_ID = 65534  # PostgreSQL refuses to run as root.
_START_SECONDS = 60


class NoPostgres(Exception):
    """PostgreSQL's programs are not installed."""


def programs_folder():
    folders = [
        *filter(None, [os.environ.get("THREADLOG_TEST_POSTGRES_BIN")]),
        *os.get_exec_path(),
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)),
    ]
    if initdb := shutil.which("initdb", path=os.pathsep.join(folders)):
        return Path(initdb).resolve().parent
    raise NoPostgres("no initdb on PATH, in THREADLOG_TEST_POSTGRES_BIN or in /usr/lib/postgresql/*/bin")


@contextmanager
def postgres_server(**settings):
    """Yields the DSN, with a password, of a new server. `settings` replace defaults, as in `fsync="off"`."""
    programs, password = programs_folder(), secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="threadlog-postgres-") as name:
        folder = Path(name)
        (folder / "password").write_text(password)
        options = {"cwd": folder, "stderr": subprocess.STDOUT}
        if os.geteuid() == 0:
            for path in (folder, folder / "password"):
                os.chown(path, _UNPRIVILEGED_ID, _UNPRIVILEGED_ID)
            options |= {"user": _UNPRIVILEGED_ID, "group": _UNPRIVILEGED_ID, "extra_groups": []}
        [port] = free_ports(1)
        settings = {"listen_addresses": "127.0.0.1", "port": port, "unix_socket_directories": "", **settings}
        initdb = [
            *(programs / "initdb", "--pgdata=data", "--username=postgres", "--pwfile=password"),
            *("--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"),
        ]
        postgres = [programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        output = folder / "output"
        with output.open("w") as stdout:
            if subprocess.run(initdb, stdout=stdout, **options).returncode:
                raise RuntimeError(f"initdb failed:\n{output.read_text()}")
            with subprocess.Popen(postgres, stdout=stdout, **options) as server:
                try:
                    _wait_until_ready(server, programs, port, output)
                    yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
                finally:
                    server.send_signal(signal.SIGQUIT)  # Ends its children too, and waits for no client.


def _wait_until_ready(server, programs, port, output):
    give_up_at = time.monotonic() + _START_SECONDS
    probe = [programs / "pg_isready", "--quiet", "--host=127.0.0.1", f"--port={port}", "--username=postgres"]
    while subprocess.run(probe).returncode:
        if server.poll() is not None or time.monotonic() > give_up_at:
            raise RuntimeError(f"PostgreSQL did not start:\n{output.read_text()}")
        time.sleep(0.05)
