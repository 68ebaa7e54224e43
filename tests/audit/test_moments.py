from datetime import UTC, datetime

import pytest

from threadlog import InvalidInput
from threadlog.projections.audit.moments import moment_of

NOW = datetime(2026, 11, 10, 23, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("14:05", "2026-11-10T14:05"),
        ("today 14:05:09", "2026-11-10T14:05:09"),
        ("Yesterday 9:00", "2026-11-09T09:00"),
        ("yesterday at 12am", "2026-11-09T00:00"),
        ("yesterday", "2026-11-09T00:00"),
        ("2:05 PM", "2026-11-10T14:05"),
        ("14:05Z", "2026-11-10T14:05"),
        ("14:05 -02:00", "2026-11-10T16:05"),
        ("8:00 Asia/Tokyo", "2026-11-10T23:00"),
        ("now", "2026-11-10T23:30"),
        ("2h ago", "2026-11-10T21:30"),
        ("1 day 90 min ago", "2026-11-09T22:00"),
        ("1h30m ago", "2026-11-10T22:00"),
        ("2026-01-02", "2026-01-02T00:00"),
        ("2026-01-02 14:05 UTC", "2026-01-02T14:05"),
        ("2026-01-02T14:05:06.000123", "2026-01-02T14:05:06.000123"),
        ("2026-01-02T14:05:06.25-0500", "2026-01-02T19:05:06.25"),
        ("2026-01-02T14:05:06.123456789Z", "2026-01-02T14:05:06.123456"),
        ("2026-01-02 14:05:06+01", "2026-01-02T13:05:06"),
        ("2 Jan 2026 9am Europe/Paris", "2026-01-02T08:00"),
        ("January 2, 14:05", "2026-01-02T14:05"),
        ("2030-01-01T00:00Z", "2030-01-01T00:00"),
    ],
)
def test_times_as_people_type_them(text, expected):
    assert moment_of(text, NOW) == datetime.fromisoformat(expected).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("when", "expected"), [("2026", 2026), (0, 0), ("3, 0,7", (3, 0, 7)), ([1, 2], (1, 2))]
)
def test_digits_are_a_position(when, expected):
    assert moment_of(when, NOW) == expected


@pytest.mark.parametrize(
    ("when", "reason"),
    [
        ("01/02/2026", "day or the month"),
        ("1.2.26 14:05", "day or the month"),
        ("23:45", "yet to come"),
        ("2026-10-25 02:30 Europe/Paris", "clocks change"),
        ("2026-03-29 02:30 Europe/Paris", "clocks change"),
        ("14:05 Mars/Olympus", "no time zone"),
        ("2 months ago", "seconds, minutes"),
        *[
            (text, "not a position or a time")
            for text in ("", "25:00", "13pm", "14:05 EST", "-3", "soon", "Z")
        ],
        ("9" * 30 + "d ago", "not a position or a time"),
        *[(value, "is not a time") for value in (-1, 1.5, True, None, [1, "2"])],
    ],
)
def test_what_is_unclear_is_refused(when, reason):
    with pytest.raises(InvalidInput, match=reason):
        moment_of(when, NOW)
