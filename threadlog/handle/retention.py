"""A handle's erasure."""

from threadlog.handle.core import Core


class Retention(Core):
    pass
