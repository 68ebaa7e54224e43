"""A handle's subscriptions."""

from threadlog.handle.core import Core


class Feeds(Core):
    pass
