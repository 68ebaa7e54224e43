"""The plugin's stores under the names and constructors of DeerFlow's. Imported in DeerFlow's environment."""

import sys
from collections import defaultdict
from contextlib import ExitStack

import threadlog
from threadlog.deerflow.bridge import GatewayBridge
from threadlog.deerflow.deletion import GatewayCheckpointer
from threadlog.deerflow.events import GatewayEvents
from threadlog.deerflow.host import Contract, find
from threadlog.deerflow.runs import GatewayRuns
from threadlog.deerflow.runs_table import RunsTable


class Logs:
    """The logs of the test that is running.

    Its first run store, event store, bridge and checkpointer share a log, as a Gateway's do. A second store
    of one kind gets another log, unless it is given the same database or folder.
    """

    def __init__(self, new_address):
        self._new_address = new_address
        self._handles = ExitStack()
        self.begin_test(require_receipt=True)

    def begin_test(self, *, require_receipt):
        self._handles.close()
        self._require_receipt = require_receipt
        self._logs, self._places = [], defaultdict(list)
        self.were_called = False

    def of(self, kind, place):
        places = self._places[kind]
        if place not in places:
            places.append(place)
        if len(places) > len(self._logs):
            address = self._handles.enter_context(self._new_address())
            log = threadlog.open(address, partitions=4, require_receipt=self._require_receipt)
            self._logs.append(self._handles.enter_context(log))
        return self._logs[places.index(place)]


def replacements(logs):
    """Each of DeerFlow's classes, with the one that takes its place."""
    contract = Contract()
    runs_table = find("deerflow.persistence.run.model", "RunRow.__table__")

    class Watched:
        """Many tests make a store only to hand it to something that never calls it."""

        def __getattribute__(self, name):
            found = super().__getattribute__(name)
            logs.were_called |= callable(found) and not name.startswith("_")
            return found

    class Runs(GatewayRuns, contract.RunStore):
        def __init__(self, session_factory=None):
            log = logs.of("runs", session_factory or object())
            table = session_factory and RunsTable(log, session_factory, runs_table)
            super().__init__(log, contract, GatewayEvents(log, contract), table)

    class Events(GatewayEvents, contract.RunEventStore):
        def __init__(self, base_dir=None):
            super().__init__(logs.of("events", str(base_dir) if base_dir else object()), contract)

    class DatabaseEvents(GatewayEvents, contract.RunEventStore):
        def __init__(self, session_factory, *, max_trace_content=10240):
            super().__init__(logs.of("events", session_factory), contract, max_trace_content)

    class Bridge(GatewayBridge, contract.StreamBridge):
        def __init__(self, *, queue_maxsize=None):
            super().__init__(logs.of("stream", object()).stream, contract)

    class Saver(GatewayCheckpointer):
        def __init__(self, *, serde=None):
            super().__init__(logs.of("checkpoints", object()))
            self.serde = serde or self.serde

    ours = {
        "deerflow.runtime.runs.store.memory.MemoryRunStore": Runs,
        "deerflow.persistence.run.sql.RunRepository": Runs,
        "deerflow.runtime.events.store.memory.MemoryRunEventStore": Events,
        "deerflow.runtime.events.store.jsonl.JsonlRunEventStore": Events,
        "deerflow.runtime.events.store.db.DbRunEventStore": DatabaseEvents,
        "deerflow.runtime.stream_bridge.memory.MemoryStreamBridge": Bridge,
        "langgraph.checkpoint.memory.InMemorySaver": Saver,
    }
    stock = {path: find(*path.rsplit(".", 1)) for path in ours}
    return [
        (stock[path], type(base)(stock[path].__name__, (Watched, base), {})) for path, base in ours.items()
    ]


def rebind(pairs):
    """In each module that has imported one of the classes so far. Later imports get ours."""
    by_identity = {id(stock): ours for stock, ours in pairs}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("app", "deerflow", "langgraph"):
            for attribute, value in list(vars(module).items()):
                if id(value) in by_identity:
                    setattr(module, attribute, by_identity[id(value)])
