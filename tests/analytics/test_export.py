import csv
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import fastavro
import pytest

import threadlog
from tests.analytics.support import put_notes
from tests.support import command_json, put, run_command

TEXTS = ["plain", 'a,"b"\r\nc', "a\u2028b\u2029c\x85", "nul\x00", "é😀", ""]
TYPED = """SELECT 1::DOUBLE AS f, 10000000000000000000001::HUGEINT AS "sum(x)", 1.25 AS d,
    'nan'::DOUBLE AS nan,
    TIMESTAMPTZ '2027-01-01 02:00:00+02' AS t, DATE '2027-01-01' AS day, ['a', NULL] AS l, {'k': 1} AS s,
    '\\xFF'::BLOB AS b, '{"k": NaN}'::JSON AS j, NULL AS nothing, true AS f;"""


def read_parquet(path):
    with duckdb.connect() as connection:
        cursor = connection.execute("FROM read_parquet(?)", [str(path)])
        return [dict(zip([c[0] for c in cursor.description], row, strict=True)) for row in cursor.fetchall()]


def read_avro(path):
    with path.open("rb") as file:
        return list(fastavro.reader(file))


def read_jsonl(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


READERS = {"parquet": read_parquet, "avro": read_avro, "jsonl": read_jsonl, "csv": read_csv}


@pytest.fixture
def local(tmp_path):
    with threadlog.open(tmp_path / "local") as log:
        yield log.sync


async def test_text_comes_back_the_same_from_every_format(log, tmp_path):
    await put_notes(log, TEXTS)
    for suffix, read in READERS.items():
        path = tmp_path / f"it's.{suffix}"
        assert await log.export("FROM events WHERE run_id = ? ORDER BY seq", path, ["r1"]) == len(TEXTS)
        assert [row["content"] for row in read(path)] == TEXTS
        assert path.stat().st_mode & 0o777 == 0o600
        assert await log.export("FROM runs", path) == 0
        assert read(path) == []


def test_types_survive(local, tmp_path):
    rows = {}
    for suffix in ("avro", "jsonl", "csv"):
        local.export(TYPED, path := tmp_path / f"out.{suffix}")
        [rows[suffix]] = READERS[suffix](path)
    local.export(f'SELECT "sum(x)" AS n, day, l, s, b FROM ({TYPED[:-1]})', tmp_path / "out.parquet")
    big, day = 10**22 + 1, date(2027, 1, 1)

    assert read_parquet(tmp_path / "out.parquet") == [
        {"n": big, "day": day, "l": ["a", None], "s": {"k": 1}, "b": b"\xff"}
    ]
    assert str(rows["avro"].pop("nan")) == "nan"
    assert rows["avro"] == {
        "f": 1.0,
        "sum_x_": big,
        "d": Decimal("1.25"),
        "t": datetime(2027, 1, 1, tzinfo=UTC),
        "day": day,
        "l": ["a", None],
        "s": '{"k":1}',
        "b": b"\xff",
        "j": '{"k": NaN}',
        "nothing": None,
        "f_1": True,
    }
    assert rows["jsonl"] == {
        "f": 1.0,
        "sum(x)": big,
        "d": "1.25",
        "nan": "NaN",
        "t": "2027-01-01T00:00:00Z",
        "day": "2027-01-01",
        "l": ["a", None],
        "s": {"k": 1},
        "b": "_w==",
        "j": {"k": "NaN"},
        "nothing": None,
        "f_1": True,
    }
    assert list(rows["csv"].values()) == [
        *("1.0", str(big), "1.25", "NaN", "2027-01-01T00:00:00Z", "2027-01-01"),
        *('["a",null]', '{"k":1}', "_w==", '{"k":"NaN"}', "", "true"),
    ]


def test_no_csv_cell_starts_a_formula(local, tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\r=1", "  =1", "\uff1d1"]
    query = """SELECT unnest(?) AS "=head", -1 AS number, '-inf'::DOUBLE AS low, 'a;=1' AS other"""
    local.export(query, path := tmp_path / "out.csv", [formulas])
    assert read_csv(path) == [
        {"'=head": f"'{text}", "number": "-1", "low": "'-Infinity", "other": "a;=1"} for text in formulas
    ]
    assert '"a;=1"' in path.read_text()


@pytest.mark.parametrize("suffix", READERS)
def test_a_failed_export_leaves_the_old_file_and_no_other(local, tmp_path, suffix):
    (folder := tmp_path / "out").mkdir()
    (path := folder / f"old.{suffix}").write_text("old")
    late_failure = "SELECT IF(i < 30000, repeat('x', 100), error('too late')) FROM range(30001) AS numbers(i)"
    with pytest.raises(threadlog.QueryFailed, match="too late"):
        local.export(late_failure, path)
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [(path.name, "old")]
    assert not list(tmp_path.rglob("*export-*"))


def test_parquet_keeps_the_order_asked_for_and_takes_more_than_fits_memory(local, tmp_path):
    local.export("FROM range(50000) AS numbers(i) ORDER BY i DESC", path := tmp_path / "out.parquet")
    assert [row["i"] for row in read_parquet(path)] == list(range(50000))[::-1]
    assert local.export("SELECT i || repeat('x', 4000) FROM range(80000) AS numbers(i)", path) == 80000


def test_a_wrong_destination_is_named(local, tmp_path):
    for path, message in [("out.xlsx", "gives no format"), ("no/out.csv", "cannot write")]:
        with pytest.raises(threadlog.ThreadlogError, match=message):
            local.export("FROM runs", tmp_path / path)
    with pytest.raises(threadlog.InvalidInput, match="not a regular file"):
        local.export("FROM runs", tmp_path, format="csv")


async def test_the_commands_build_query_and_export_projections(address, open_log, tmp_path, monkeypatch):
    with open_log() as log:
        await put(log, "word")
    good, bad = "tests.analytics.support:word_counts", "tests.analytics.support:numbers"
    monkeypatch.setenv("THREADLOG_URL", address)

    result = run_command("project", bad, good, "--json")
    assert result.exit_code == 1
    assert "projection numbers (version 1) failed on the journal.entry at seq" in result.stderr
    assert [(p["name"], p["state"]) for p in json.loads(result.stdout)] == [
        ("numbers", "failed"),
        ("words", "ready"),
    ]

    monkeypatch.setenv("THREADLOG_PROJECTIONS", f"{bad} {good}")
    assert command_json("sql", "FROM words.counts") == [{"word": "word", "n": 1}]
    assert command_json("export", "words.counts", path := tmp_path / "out", "--format", "jsonl")["rows"] == 1
    assert read_jsonl(path) == [{"word": "word", "n": 1}]
    assert [p["name"] for p in command_json("project", "--drop", "numbers")] == ["words"]
    assert run_command("project", "tests.analytics.support:COPY_NOTES").exit_code == 2
