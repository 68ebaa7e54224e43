"""Starting DeerFlow's real Gateway on loopback, with a scripted model and no outbound traffic.

    with scripted_model() as model, Gateway(folder, model, log=address) as gateway:
        thread_id = gateway.api.new_thread()
        gateway.api.run(thread_id, script("hello", write="report", present="report"))

With `log=None` it runs on DeerFlow's own stores. Gateways in one folder share their files and database.
"""

import json
import os
import signal
import socket
import subprocess
import time
import uuid
from pathlib import Path

import httpx
import pytest

from tests.deerflow.api import Api

PROJECT = Path(__file__).parents[2]
BACKEND = os.environ.get("DEERFLOW_BACKEND")
LEASE_SECONDS = 15
_START_SECONDS = 150
_STOP_SECONDS = 40
_INHERITED = ("PATH", "LANG", "TMPDIR", "SSL_CERT_FILE")

needs_deerflow = pytest.mark.skipif(not BACKEND, reason="DEERFLOW_BACKEND does not name DeerFlow's backend/")


class GatewayStopped(Exception):
    """The Gateway exited while it was starting. The message is its output."""


def deerflow_python():
    return Path(BACKEND, ".venv", "bin", "python")


def deerflow_environment(folder, config):
    """Write `config` to a file in the folder. The variables confine a DeerFlow process to that folder."""
    (folder / "skills" / "public").mkdir(parents=True, exist_ok=True)
    (folder / "extensions.json").write_text(json.dumps({"mcpServers": {}, "skills": {}}))
    config_path = folder / f"config-{uuid.uuid4().hex[:8]}.yaml"
    config_path.write_text(json.dumps(config, indent=2))
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        "HOME": str(folder),
        "PYTHONPATH": os.pathsep.join([str(BACKEND), str(PROJECT)]),
        "PYTHONPYCACHEPREFIX": str(PROJECT / ".pytest_cache" / "deerflow-bytecode"),
        "DEER_FLOW_CONFIG_PATH": str(config_path),
        "DEER_FLOW_EXTENSIONS_CONFIG_PATH": str(folder / "extensions.json"),
        "DEER_FLOW_PROJECT_ROOT": str(folder),
        "DEER_FLOW_HOME": str(folder / "home"),
        "THREADLOG_CACHE_DIR": str(folder / "cache"),
        "AUTH_JWT_SECRET": "only-for-tests-" * 3,
    }


def deerflow_config(folder, model_url, *, mode="full", postgres=None, heartbeat=False):
    database = {"backend": "postgres", "postgres_url": postgres} if postgres else {"backend": "sqlite"}
    chat = {"name": "scripted", "model": "scripted", "use": "langchain_openai:ChatOpenAI"}
    write_file = {"name": "write_file", "group": "files", "use": "deerflow.sandbox.tools:write_file_tool"}
    return {
        "config_version": 34,
        "models": [
            chat
            | {"base_url": model_url, "api_key": "unused", "max_retries": 0, "streaming": True}
            | {"stream_usage": True}
        ],
        "tool_groups": [{"name": "files"}],
        "tools": [write_file],
        "sandbox": {"use": "deerflow.sandbox.local:LocalSandboxProvider"},
        "title": {"enabled": True, "model_name": None},
        "summarization": {"enabled": False},
        "suggestions": {"enabled": False},
        # Counting by characters spares the download of a tokenizer.
        "memory": {
            "enabled": False,
            "injection_enabled": False,
            "backend_config": {"token_counting": "char"},
        },
        "database": database | {"sqlite_dir": str(folder / "database"), "checkpoint_channel_mode": mode},
        "run_events": {"backend": "db"},
        "run_ownership": {"heartbeat_enabled": heartbeat, "lease_seconds": LEASE_SECONDS, "grace_seconds": 0},
    }


class Gateway:
    """`plugin` adds to the plugin's config, and `sections` replaces top-level sections of DeerFlow's."""

    def __init__(self, folder, model, *, log, plugin=None, auth=False, sections=None, **options):
        self.folder, self.model, self.log = Path(folder), model, log
        config = deerflow_config(self.folder, model.url, **options)
        if log is not None:
            entry = {"use": "threadlog.deerflow:install", "required": True}
            config["plugins"] = [entry | {"config": {"url": log, "partitions": 4, **(plugin or {})}}]
        self.environment = deerflow_environment(self.folder, config | (sections or {}))
        self.environment["DEER_FLOW_AUTH_DISABLED"] = "0" if auth else "1"
        self.output_path = Path(self.environment["DEER_FLOW_CONFIG_PATH"]).with_suffix(".out")
        self.process = None

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as listener, self.output_path.open("a") as output:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self.process = subprocess.Popen(
                [deerflow_python(), "-m", "uvicorn", "app.gateway.app:app", f"--fd={listener.fileno()}"],
                cwd=self.folder,
                env=self.environment,
                pass_fds=[listener.fileno()],
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.api = Api(self.url)
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def _wait_until_ready(self):
        give_up_at = time.monotonic() + _START_SECONDS
        while self.process.poll() is None:
            assert time.monotonic() < give_up_at, f"the Gateway did not start:\n{self.output}"
            try:
                self.api.client.get("/health", timeout=2).raise_for_status()
                return
            except httpx.TransportError:
                time.sleep(0.1)
        raise GatewayStopped(self.output)

    @property
    def output(self):
        return self.output_path.read_text()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.api.client.close()

    def stop(self):
        self.resume()
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()
