"""A handle's live streams."""

from threadlog.handle.core import Core


class Streams(Core):
    pass
