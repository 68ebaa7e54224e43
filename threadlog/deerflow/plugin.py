"""Standing in for DeerFlow's stores while its Gateway runs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import Any

import threadlog
from threadlog.deerflow import refusal
from threadlog.deerflow.host import HooksMoved, Host
from threadlog.deerflow.settings import Settings
from threadlog.deerflow.stores import Stores
from threadlog.deerflow.upkeep import upkeep
from threadlog.schemas.errors import ThreadlogError

_is_starting: ContextVar[bool] = ContextVar("threadlog_is_starting", default=False)


class Plugin:
    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        # A process may make several apps, and each installs its plugins again.
        earlier = getattr(host.runtime.stock, "__self__", None)
        self._stock_runtime: Any = earlier._stock_runtime if earlier else host.runtime.stock

    def attach(self, registry: Any) -> None:
        registry.service(self)
        setattr(self._host.runtime.holder, self._host.runtime.name, self.runtime)

    @asynccontextmanager
    async def runtime(self, app: Any, config: Any) -> AsyncIterator[None]:
        """DeerFlow's own start-up and shutdown, with the log open around them."""
        settings = self._settings
        async with AsyncExitStack() as stack:
            try:
                log = await stack.enter_async_context(threadlog.open(settings.url, **settings.open_options))
                stores = Stores(log, self._host, settings, config)
                for hook, replacement in stores.replacements():
                    stack.enter_context(hook.replaced_by(replacement))
                _is_starting.set(True)
                await stack.enter_async_context(self._stock_runtime(app, config))
                stores.check(app.state)
                await stack.enter_async_context(upkeep(log, stores.table, settings.erase_after))
            except ThreadlogError as error:
                raise refusal(error) from None
            finally:
                _is_starting.set(False)
            yield

    async def start(self, dependencies: object) -> None:
        """DeerFlow starts its plugins' services even if it has passed over `runtime`."""
        if not _is_starting.get():
            raise refusal(HooksMoved("the Gateway did not start through app.gateway.app.langgraph_runtime"))

    async def stop(self) -> None:
        """The log closes in `runtime`, after the Gateway's last write."""
