"""A handle's audit calls."""

from threadlog.handle.core import Core


class Audit(Core):
    pass
