"""A moment in a log's past, from a position or from a time as people type it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.values import parse_time

When = int | str | datetime | Sequence[int]
Moment = int | datetime | tuple[int, ...]
"""One thread's seq, a time in UTC, or a seq for each partition."""

_EXAMPLES = '"14:05", "yesterday 9:00 Europe/Paris", "2h ago", "2 Jan 2027 9am" or "2027-01-02T14:05+01:00"'
_UNIT_NAMES = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w week weeks",
}
_UNIT_SECONDS = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
_SPAN = r"(\d+(?:\.\d+)?) ?([a-z]+)"
_ZONE = re.compile(
    r"(?: (utc|gmt|local|[a-z]+/[a-z][\w/+-]*)|(?<=[\dm ])(z|[+-]\d\d:?\d\d)|(?<=:\d\d)([+-]\d\d))$",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(?:^|(?:,| at)? )(\d{1,2})(?::(\d\d)(?::(\d\d)(?:(\.\d{1,6})\d*)?)?)? ?(am|pm)?$")
_DAY_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def moment_of(when: When, now: datetime) -> Moment:
    """Digits alone are always a position. A time that names no zone is UTC, as is every time printed."""
    if isinstance(when, datetime):
        return parse_time(when)
    if isinstance(when, str):
        text = " ".join(when.split())
        if not re.fullmatch(r"[0-9]{1,19}(, ?[0-9]{1,19})*", text):
            return _time_of(text, now)
        return tuple(map(int, text.split(","))) if "," in text else int(text)
    seqs = when if isinstance(when, list | tuple) else [when]
    if not all(type(seq) is int and seq >= 0 for seq in seqs):
        raise InvalidInput(f"{when!r} is not a time, a seq of 0 or more, or a list of such seqs")
    return when if isinstance(when, int) else tuple(when)


def in_words(moment: Moment) -> str:
    if isinstance(moment, datetime):
        return f"{moment.replace(tzinfo=None).isoformat(' ')} UTC"
    return f"seq {moment}" if isinstance(moment, int) else f"position {','.join(map(str, moment))}"


def _time_of(text: str, now: datetime) -> datetime:
    try:
        return _before_now(text.lower(), now) or _on_the_calendar(text, now)
    except InvalidInput:
        raise
    except (ValueError, OverflowError):
        raise InvalidInput(f"{text!r} is not a position or a time; write it like {_EXAMPLES}") from None


def _before_now(text: str, now: datetime) -> datetime | None:
    if text == "now":
        return now
    if not re.fullmatch(rf"(?:{_SPAN} ?)+ ago", text):
        return None
    spans = re.findall(_SPAN, text.removesuffix(" ago"))
    if any(unit not in _UNIT_SECONDS for _, unit in spans):
        raise InvalidInput(f"{text!r} must count in seconds, minutes, hours, days or weeks")
    return now - timedelta(seconds=sum(float(count) * _UNIT_SECONDS[unit] for count, unit in spans))


def _on_the_calendar(text: str, now: datetime) -> datetime:
    if re.match(r"\d{1,2}[/.-]\d{1,2}\b", text):
        raise InvalidInput(f"{text!r} could put the day or the month first; write 2027-01-02 or 2 Jan 2027")
    zone: tzinfo | None = UTC
    rest = text
    if named := _ZONE.search(text):
        zone, rest = _zone_of(named[1] or named[2] or f"{named[3]}00"), text[: named.start()].strip()
    day_text, clock = _split_clock(re.sub(r"(?<=\d)t(?=\d)", " ", rest.lower()))
    if not rest:
        raise ValueError
    wall = datetime.combine(_day_of(day_text, now.astimezone(zone).date()), clock, zone)
    moment = wall.astimezone(UTC)
    if moment != wall.replace(fold=1).astimezone(UTC):
        raise InvalidInput(f"the clocks change at {text!r}; give an offset such as +01:00 for the zone")
    if moment > now and not (named and day_text):  # What was assumed is then probably not what was meant.
        raise InvalidInput(f"{text!r} is {in_words(moment)}, which is yet to come; name the day and zone")
    return moment


def _zone_of(name: str) -> tzinfo | None:
    """None is this machine's zone."""
    if name.lower() in ("utc", "gmt", "z"):
        return UTC
    if name.lower() == "local":
        return None
    if name[0] in "+-":
        return datetime.strptime(name, "%z").tzinfo
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError):
        raise InvalidInput(f"there is no time zone {name}; names look like Europe/Paris") from None


def _split_clock(text: str) -> tuple[str, time]:
    """A day with no time of day means its start."""
    found = _CLOCK.search(text)
    if found is None or not (found[2] or found[5]):
        return text, time()
    hour = int(found[1])
    if found[5]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (found[5] == "pm")
    micros = round(float(found[4] or 0) * 1_000_000)
    return text[: found.start()], time(hour, int(found[2] or 0), int(found[3] or 0), micros)


def _day_of(text: str, today: date) -> date:
    if text in ("", "today", "yesterday"):
        return today - timedelta(days=text == "yesterday")
    text = text.replace(",", "")
    for candidate in (text, f"{text} {today.year}"):
        for layout in _DAY_FORMATS:
            with suppress(ValueError):
                return datetime.strptime(candidate, layout).date()
    raise ValueError
