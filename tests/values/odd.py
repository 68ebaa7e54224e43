"""Values that are odd but ordinary, each with what a reader should get back."""

import json
import math
from datetime import datetime


def nested(depth):
    value = "bottom"
    for _ in range(depth):
        value = [value]
    return value


SEPARATORS = "a\u2028b\u2029c\x85"
TEXTS = {"nul": "a\x00b", "separators": SEPARATORS, "astral": "日本語 🙂", "escape": "\\u0000\x1b[2J'\""}
SAME = {
    **TEXTS,
    "keys": {"\x00": 1, SEPARATORS: 2, "": 3},
    "not-finite": [math.nan, math.inf, -math.inf],
    "huge": [2**64, -(2**63) - 1, 10**400],
    "deep": nested(190),
}
ODD = {
    **{name: (value, value) for name, value in SAME.items()},
    "half-pair": ("a\ud83db", "a\ufffdb"),
    "half-pair-key": ({"k\udc00": 1}, {"k\ufffd": 1}),
    "naive-time": (datetime(2026, 1, 1, 12), "2026-01-01T12:00:00"),
}


def thread_of(name):
    return f"θέμα/../{name} 🙂\u2028'"


def run_of(name):
    return f"运行\n{name}"


def same(left, right):
    """Equality under which NaN equals itself."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)
