"""A limit on file size stands in for a full disk. tests/faults fills a real one."""

import json

import threadlog

PROGRAM = """
import json, resource, sys, threadlog

def write(text):
    log.sync.events.put(thread_id="t1", run_id="r1", event_type="note", category="message", content=text)
    stored.append(text)

stored, errors = [], []
with threadlog.open(sys.argv[1], partitions=1, timeout_seconds=5) as log:
    write("first")
    _, no_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, no_limit))
    for number in range(30):
        try:
            write(f"{number} " + "x" * 100_000)
        except threadlog.LogUnavailable as error:
            errors.append(str(error))
    assert [message["content"] for message in log.sync.events.list_messages("t1")] == stored
    resource.setrlimit(resource.RLIMIT_FSIZE, (no_limit, no_limit))
    write("last")
print(json.dumps([stored, errors]))
"""


def test_a_full_disk_refuses_writes_loses_none_and_needs_no_restart(spawn, tmp_path):
    stored, errors = json.loads(spawn("-c", PROGRAM, tmp_path).communicate()[0])
    assert len(stored) > 2 and errors
    assert all("full" in error and "log.sqlite" in error for error in errors), errors
    with threadlog.open(tmp_path) as log:
        assert [message["content"] for message in log.sync.events.list_messages("t1")] == stored
        assert log.sync.verify()["ok"]
