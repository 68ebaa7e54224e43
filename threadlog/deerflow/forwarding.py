"""Store methods that only pass a call on, with DeerFlow's current user filled in where one belongs."""

from collections.abc import Callable, Coroutine
from typing import Any

from threadlog.deerflow.host import CURRENT_USER

Method = Callable[..., Coroutine[Any, Any, Any]]


def as_is(name: str) -> Method:
    async def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return await getattr(self._store, name)(*arguments, **options)

    return method


def for_user(name: str) -> Method:
    async def method(self: Any, *arguments: Any, user_id: Any = CURRENT_USER, **options: Any) -> Any:
        user_id = self._contract.user(user_id, name)
        return await getattr(self._store, name)(*arguments, user_id=user_id, **options)

    return method
