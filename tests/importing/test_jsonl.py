"""JSONL as people really have it."""

import json

import pytest

import threadlog
from tests.importing.support import added, event_line
from tests.support import run_command

TEXTS = ["a\u2028b\u2029c\x85", {"nested": "caf\u00e9\r\n"}, "\ufeff kept"]
LINES = [event_line(seq, text) for seq, text in enumerate(TEXTS, 1)]


def contents(log, thread_id="t1", **options):
    return [event["content"] for event in log.sync.events.list_by_thread(thread_id, limit=5000, **options)]


def write(folder, data, name="threads/t1/runs/r1.jsonl"):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES) + "\n",
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\ufeff\n \r\n" + "\n\n\t\n".join(LINES) + "\n\n",
        "".join(f"\ufeff{line}\n" for line in reversed(LINES)),
        "\n".join(LINES).replace('"seq": 2', '"seq": 2.0'),
    ],
    ids=[
        "plain",
        "no-last-newline",
        "windows",
        "blank-lines",
        "joined-out-of-order",
        "seq-with-a-point",
    ],
)
def test_every_form_imports_the_same(text, embedded, tmp_path):
    write(tmp_path, text)
    assert embedded.sync.import_from(tmp_path).ok
    assert contents(embedded) == TEXTS


def test_bad_lines_are_named_and_the_rest_is_imported(address, open_log, tmp_path):
    bad = [b"[1]", b'"\xff"', event_line(7, run_id=None).encode(), event_line(8, created_at="noon").encode()]
    bad += [event_line(9, thread_id="@threadlog/x").encode(), b'{"thread_id": "t1"}', b"[" * 100_000]
    path = write(tmp_path, b"\n".join([LINES[0].encode(), *bad, LINES[1].encode(), LINES[2][:40].encode()]))
    log = open_log()
    result = run_command("import", path, "--log", address, "--json")
    assert result.exit_code == 1
    problems = json.loads(result.stdout)["problems"]
    assert [problem.split(": ")[0] for problem in problems] == [
        f"{path}:{n}" for n in (2, 3, 4, 5, 6, 7, 8, 10)
    ]
    assert f"{path}:10: this line is torn" in result.stderr
    assert contents(log) == TEXTS[:2]

    write(tmp_path, "\n".join(LINES))
    assert added(log.sync.import_from(path)) == {"events": 1}
    assert contents(log) == TEXTS


def test_files_merge_by_seq_and_records_name_their_own_run(embedded, tmp_path):
    write(tmp_path, f"{event_line(1, 'a')}\n{event_line(3, 'c', run_id='r2')}\n", "threads/t1/runs/z.jsonl")
    write(tmp_path, f"{event_line(2, 'b')}\n{event_line(3, 'same seq')}\n", "threads/t1/runs/zz.jsonl")
    write(tmp_path, event_line(4, "an agent's file"), "threads/t1/user-data/outputs/runs/r1.jsonl")
    write(tmp_path, b"\x00\x05\x16\x07", "threads/t1/runs/._z.jsonl")
    assert embedded.sync.import_from(tmp_path, tmp_path / "threads").ok
    assert contents(embedded) == ["a", "b", "c", "same seq"]
    assert contents(embedded, run_id="r2") == ["c"]


def test_events_that_differ_only_in_seq_all_come_in_once(embedded, tmp_path):
    path = write(tmp_path, "\n".join(event_line(seq, "tick", created_at=None) for seq in range(1, 1201)))
    assert added(embedded.sync.import_from(path)) == {"events": 1200}
    again = embedded.sync.import_from(path)
    assert (again.ok, added(again), len(contents(embedded))) == (True, {}, 1200)


def test_an_event_that_the_log_has_twice_is_a_difference(embedded, tmp_path):
    path = write(tmp_path, LINES[0])
    embedded.sync.import_from(path)
    embedded.sync.events.put_batch([json.loads(LINES[0])])
    assert "more often than the source" in embedded.sync.import_from(path).problems[0]


def test_the_owner_is_for_events_that_name_none(embedded, tmp_path):
    path = write(tmp_path, f"{event_line(1, 'a')}\n{event_line(2, 'b', user_id='u2')}")
    report = embedded.sync.import_from(path, owner="u1")
    assert (contents(embedded, user_id="u1"), contents(embedded, user_id="u2")) == (["a"], ["b"])
    assert "deleted conversations" in report.warnings[0]


def test_an_empty_file_and_old_line_ends_are_told_apart_from_success(embedded, tmp_path):
    assert "The source holds nothing to import." in embedded.sync.import_from(write(tmp_path, "")).warnings
    assert "parted by CR" in embedded.sync.import_from(write(tmp_path, "\r".join(LINES))).problems[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps(list(map(json.loads, LINES)), indent=2), "JSON array"),
        ("[" + ",\n".join(LINES) + "]", "JSON array"),
        ("\n".join(json.dumps(json.loads(line), indent=2) for line in LINES), "several lines each"),
        ("\r\n".join(LINES).encode("utf-16"), "UTF-16"),
        ("// exported today\n", "a comment"),
        (LINES[0].replace('"seq": 1', '"seq": "1"'), "not the text '1'"),
    ],
    ids=["indented-array", "array", "indented", "utf-16", "comment", "numbers-as-text"],
)
def test_a_file_in_another_form_is_one_problem_that_names_it(data, cause, embedded, tmp_path):
    [problem] = embedded.sync.import_from(write(tmp_path, data)).problems

    assert cause in problem
    assert contents(embedded) == []


def test_the_export_of_a_log_imports_into_another(embedded, tmp_path):
    texts = [*TEXTS, '{"looks": "like JSON"}', [1, None]]
    with threadlog.open(tmp_path / "first") as first:
        first.sync.events.put_batch(json.loads(event_line(1, text, metadata={"a": None})) for text in texts)
        first.sync.export("FROM events", tmp_path / "events.jsonl")
        assert embedded.sync.import_from(tmp_path / "events.jsonl").ok
        ours, theirs = (
            [e | {"seq": 0} for e in log.sync.events.list_messages("t1")] for log in (embedded, first)
        )
    assert (ours, contents(embedded)) == (theirs, texts)
