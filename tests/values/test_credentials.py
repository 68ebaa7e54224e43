"""Credentials are redacted before the append, since the log never forgets."""

from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, SecretStr

import threadlog
from tests.checkpoints.graphs import extend, on
from tests.support import admit
from tests.values.test_odd_values import graph_of
from threadlog.schemas.redaction import redacted
from threadlog.schemas.values import load_json

SECRET = "dummy0value0of0thirty0letters0"


class Settings(BaseModel):
    api_key: str = SECRET
    other: SecretStr = SecretStr(SECRET)


class Client:
    def __repr__(self):
        return f"Client(region='eu', api_key='{SECRET}')"


NAMES = [
    "auth_token",
    "OPENAI_API_KEY",
    "x-api-key",
    "apiKey2",
    "Authorization",
    "db.password",
    "pwd",
    "auth",
]
LEAKS = {
    **dict.fromkeys(NAMES, SECRET),
    "credentials": {"user": "ada", "phrase": SECRET},
    "database_url": f"postgresql://app:{SECRET}@db:5432/app",
    "cache_url": f"redis://:a@{SECRET}@cache",
    "endpoint": f"https://example.com/sse?user=1&access_token={SECRET}&v=2",
    "dsn": f"host=db password={SECRET} dbname=app",
    "headers": [["Accept", "*/*"], ("X-Api-Key", SECRET)],
    "header": f"Bearer {SECRET}",
    "openai": f"sk-{SECRET}",
    "settings": Settings(),
    "client": Client(),
}
HARMLESS = {
    "max_tokens": 5,
    "token_usage": {"total_tokens": 3},
    "author": "Ada",
    "idempotency_key": "k",
    "use_auth": True,
    "tags": ["token", "usage"],
    "page": "https://example.com:8080/a@b?q=token&max_tokens=5",
    "title": "Bearer instruments, task-management-for-small-teams-2027, and x=1",
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_credential_is_known_by_its_name_or_its_form(name):
    assert SECRET not in str(redacted({"outer": [{name: LEAKS[name]}]}))


def test_all_else_is_kept():
    assert redacted(HARMLESS) == HARMLESS
    assert redacted(LEAKS)["database_url"] == "postgresql://app:[redacted]@db:5432/app"
    assert redacted(LEAKS)["endpoint"] == "https://example.com/sse?user=1&access_token=[redacted]&v=2"


async def test_no_record_projection_or_export_holds_one(log, tmp_path):
    seen = {}

    @threadlog.effect
    def call(**arguments):
        return None

    def work(state, config):
        seen.update(config["configurable"])
        call(**LEAKS)

    given = LEAKS | HARMLESS
    config = {"configurable": given, "metadata": given}
    await admit(log, thread_id="direct", metadata=given, kwargs={"config": config})
    run = await log.worker({"g": graph_of(work)}).run("g", {}, thread_id="t1", metadata=given, config=config)
    for table in ("runs", "events"):
        await log.export(f"FROM {table}", tmp_path / f"{table}.jsonl")
    facts = [fact async for fact in log.subscribe(follow=False)]
    saved = await log.checkpointer.aget_tuple(on())
    log.close()

    assert (run.status, seen["database_url"]) == ("success", LEAKS["database_url"])
    assert (saved.metadata["auth_token"], saved.metadata["max_tokens"]) == ("[redacted]", 5)
    [plan] = [load_json(fact.event.config) for fact in facts if fact.kind == "run.planned"]
    assert HARMLESS.items() <= plan["configurable"].items()
    assert not {"database_url", "openai", *NAMES} & plan["configurable"].keys()
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for text in (repr(facts), stored.decode(errors="replace")):
        assert ("max_tokens" in text, SECRET in text) == (True, False)


class Recipe(TypedDict):
    cookies: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]


def test_a_delta_channel_may_be_named_like_a_credential(tmp_path):
    builder = StateGraph(Recipe).add_node("bake", lambda state: {"cookies": ["one"]}).add_edge(START, "bake")
    for _ in range(3):
        with threadlog.open(tmp_path) as log:
            state = builder.compile(log.checkpointer).invoke({"cookies": []}, on())

    assert state == {"cookies": ["one"] * 3}
