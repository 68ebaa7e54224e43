"""The whole move on DeerFlow's real Gateway: its own stores, an import, then the plugin."""

import pytest

from tests.deerflow.gateway import Gateway, needs_deerflow
from tests.deerflow.model import answer, script, scripted_model
from tests.importing.support import added, execute


def served(api, thread_id, run_id):
    events = [event | {"seq": 0} for event in api.events(thread_id, run_id)]
    return {
        "events": events,
        "state": api.state_messages(thread_id),
        "feed": api.feed_texts(thread_id),
        "usage": api.get(f"threads/{thread_id}/token-usage"),
    }


@needs_deerflow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("mode", "address"), [("full", "embedded"), ("delta", "kafka")], indirect=["address"]
)
def test_a_conversation_goes_on_after_the_move(mode, address, open_log, tmp_path):
    folder, log = tmp_path / "gateway", open_log()
    with scripted_model() as model:
        with Gateway(folder, model, log=None, mode=mode) as stock:
            kept, deleted = stock.api.new_thread(), stock.api.new_thread()
            stock.api.run(deleted, script("secret"))
            run_id, _ = stock.api.run(kept, script("first", write="report", present="report"))
            stock.api.call("DELETE", f"threads/{deleted}")
            assert log.sync.import_from(folder / "database").problems == []
            stock.api.run(kept, script("second"))
            before = served(stock.api, kept, run_id)
        report = log.sync.import_from(folder / "database")
        assert (report.problems, report.left_out) == ([], {"deleted_in_source": 1})
        newest_first = "SELECT checkpoint_id FROM checkpoints ORDER BY 1 DESC"
        stock_history = execute(folder / "database" / "deerflow.db", newest_first)

        with Gateway(folder, model, log=address, mode=mode) as moved:
            assert served(moved.api, kept, run_id) == before
            history = moved.api.post(f"threads/{kept}/history", {"limit": 100})
            assert [(entry["checkpoint_id"],) for entry in history] == stock_history
            assert moved.api.get(f"threads/{deleted}/messages") == []
            moved.api.run(kept, script("third"))
            texts = moved.api.state_texts(kept)
            assert (answer("first") in texts, texts[-1]) == (True, answer("third"))
    report = log.sync.import_from(folder / "database")
    assert (report.problems, added(report)) == ([], {})
