import pytest

import threadlog
from tests.conftest import PARTITIONS


@pytest.fixture
async def embedded(tmp_path):
    """For what does not depend on the kind of log, and for reaching into the log's file."""
    async with threadlog.open(tmp_path / "embedded", partitions=PARTITIONS) as handle:
        yield handle


@pytest.fixture
def run_agent(tmp_path):
    """Runs the demo's agent, which writes, mails and presents report.md."""
    from threadlog.demo.agent import build_agent

    async def run(log, thread_id="t1"):
        (tmp_path / "outputs").mkdir(exist_ok=True)
        worker = log.worker({"reporter": build_agent()}, outputs=tmp_path / "outputs")
        result = await worker.run("reporter", {"messages": [("user", "Report!")]}, thread_id=thread_id)
        assert result.status == "success"
        return result

    return run
