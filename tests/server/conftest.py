import pytest

from tests.server.support import serving


@pytest.fixture
async def api(log, open_log):
    """A client of a server that has a handle of its own, as it would in its own process."""
    async with serving(open_log()) as client:
        yield client
