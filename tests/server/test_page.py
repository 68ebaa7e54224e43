"""The web page, in a real browser."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio
from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import MessagesState, StateGraph
from playwright.async_api import expect

from tests.server.browser import chromium, visiting
from tests.server.support import TOKEN, serving
from tests.support import admit, eventually, put, put_receipt, succeed
from threadlog.demo.agent import build_agent
from threadlog.server.access import Access

pytestmark = pytest.mark.asyncio(loop_scope="module")
embedded_only = pytest.mark.parametrize("address", ["embedded"], indirect=True)

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><a href=//x.invalid>a</a>"
# A headless browser has no hidden tabs.
SET_HIDDEN = """value => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as started:
        yield started


@pytest_asyncio.fixture(loop_scope="module")
async def api(log, open_log):
    async with serving(open_log()) as client:
        yield client


@pytest.fixture
def log(open_log):
    return open_log()


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


def run_ids(page):
    return page.locator("tbody a.id")


def steps(page, label=None):
    return page.locator(f".timeline li[data-sort='{label}']" if label else ".timeline li")


async def type_in(page, label, text):
    await page.get_by_label(label, exact=True).fill(text)
    await page.keyboard.press("Enter")


async def fits_its_window(page):
    return await page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")


@embedded_only
async def test_runs_appear_and_are_filtered_charted_and_seen_as_they_stood(browser, log, api):
    async with visiting(browser, api, allowed=["400"]) as page:
        await expect(panel(page, "Runs")).to_contain_text("No runs yet")
        await expect(page.locator("#health")).to_have_text("healthy")
        await succeed(log, "r1", user_id="u1")
        then = datetime.now(UTC).isoformat()
        await admit(log, "r2", user_id="u2")
        await log.runs.update_run_completion(
            "r2", status="error", error="disk full", total_input_tokens=700, total_output_tokens=50
        )
        await expect(run_ids(page)).to_have_text(["r2", "r1"])
        await expect(panel(page, "Tokens").locator(".legend li")).to_have_text(["input 700", "output 50"])
        await expect(panel(page, "Outcomes").locator(".legend li")).to_have_text(["success 1", "error 1"])
        await expect(panel(page, "Delivery").locator(".figure")).to_have_text("50% of 2 settled")
        tall, short = [await bar.bounding_box() for bar in await page.locator("rect.accent, rect.teal").all()]
        assert tall["height"] / short["height"] == pytest.approx(14, rel=0.02)

        await page.locator("select[name=status]").select_option("error")
        await expect(run_ids(page)).to_have_text(["r2"])
        await expect(panel(page, "Outcomes").locator(".figure")).to_have_text("1 run")
        await type_in(page, "User", "u1")
        await expect(panel(page, "Runs")).to_have_text("No run matches.")
        await page.go_back()
        await page.reload()
        await expect(run_ids(page)).to_have_text(["r2"])
        await page.locator("select[name=status]").select_option("")
        await expect(run_ids(page)).to_have_count(2)

        await type_in(page, "As of", "teatime")
        await expect(page.get_by_role("alert")).to_contain_text("'teatime' is not a position or a time")
        await type_in(page, "As of", then)
        await expect(run_ids(page)).to_have_text(["r1"])
        await page.get_by_role("link", name="Back to now").click()
        await type_in(page, "Search", "DISK")
        await expect(run_ids(page)).to_have_text(["r2"])


@embedded_only
async def test_a_recovered_run_is_told_with_its_owners_and_can_be_stepped_through(
    browser, log, api, address, spawn, tmp_path
):
    outputs = tmp_path / "outputs"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THREADLOG_URL", address)
        doomed = spawn("-m", "threadlog.demo.doomed", outputs, "t1")
    assert await asyncio.to_thread(doomed.stdout.readline)
    doomed.kill()
    [orphan] = await log.runs.list_by_thread("t1")
    worker = log.worker({"reporter": build_agent()}, outputs=outputs, grace_seconds=0, worker_id="survivor")
    run = await worker.wait(orphan["run_id"])
    history = await log.history(run.run_id)
    takeover = next(place for place, item in enumerate(history) if item["kind"] == "lease.taken_over")

    async with visiting(browser, api) as page:
        await expect(panel(page, "Runs")).to_contain_text("taken over")
        await run_ids(page).click()
        await expect(steps(page)).to_have_count(len(history))
        await expect(page.locator(".owner text")).to_have_text(["doomed", "survivor"])
        counts = {"User": 1, "Model": 4, "Tool": 3, "Effect": 2, "Checkpoint": 9, "Takeover": 1, "Receipt": 1}
        assert {label: await steps(page, label).count() for label in counts} == counts
        await expect(panel(page, "Receipt")).to_contain_text(re.compile("delivered.*report.md.*sha256"))

        await page.get_by_role("button", name="Step back").click()
        await expect(panel(page, "State")).to_contain_text(f"State at seq {history[-2]['seq']}Statusrunning")
        await expect(panel(page, "Receipt")).to_contain_text("Satisfied")
        await page.get_by_role("slider").fill(str(takeover - 1))
        await expect(panel(page, "State")).to_contain_text("Ownerdoomed")
        await expect(panel(page, "Receipt")).to_contain_text("No receipt")
        await page.reload()
        await expect(panel(page, "State")).to_contain_text("Ownerdoomed")
        await expect(page.locator(".timeline .later")).to_have_count(len(history) - takeover)

        await steps(page, "Takeover").locator("summary").click()
        await page.get_by_role("button", name="Go back to here").click()
        await expect(panel(page, "State")).to_contain_text("StatusrunningOwnersurvivor")
        await page.get_by_role("button", name="Latest").click()
        await expect(panel(page, "State")).to_contain_text("State nowStatussuccess")
        await page.get_by_label("Show routine").check()
        await expect(steps(page)).to_have_count(len(await log.history(run.run_id, routine=True)))


async def test_a_run_is_followed_live_through_a_restart_of_the_server(browser, log, open_log):
    await admit(log)
    await log.runs.start_run("r1")
    served, first_server = open_log(), serving(open_log())
    api = await first_server.__aenter__()
    async with visiting(browser, api, "/runs/r1", allowed=["net::ERR_"]) as page:
        try:
            await expect(page.locator("h1 .badge")).to_have_text("live")
            await put(log, "one", event_type="llm.ai.response")
            await log.stream.publish("r1", "messages", [{"id": "m", "content": "Hel"}, {}])
            await expect(steps(page, "Model").locator(".text")).to_have_text(["one"])
            await expect(panel(page, "Live output").locator("pre")).to_have_text("Hel")
        finally:
            await first_server.__aexit__(None, None, None)
        await expect(page.locator("h1 .badge")).to_have_text("reconnecting")
        await put(log, "two", event_type="llm.ai.response")
        await log.stream.publish("r1", "messages", [{"id": "m", "content": "lo"}, {}])
        async with serving(served, port=api.base_url.port):
            await expect(steps(page, "Model").locator(".text")).to_have_text(["one", "two"])
            await expect(panel(page, "Live output").locator("pre")).to_have_text("Hello")
            await put_receipt(log)
            await log.runs.update_status("r1", "success")
            await expect(panel(page, "State")).to_contain_text("success")
            await expect(page.locator("h1 .badge")).to_have_count(0)


@embedded_only
async def test_a_workers_tokens_are_shown_while_it_runs(browser, log, api):
    model, may_finish = GenericFakeChatModel(messages=iter(["Revenue grew by 12%"])), asyncio.Event()

    async def answer(state):
        reply = await model.ainvoke(state["messages"])
        await may_finish.wait()
        return {"messages": [reply]}

    graph = StateGraph(MessagesState).add_node(answer).set_entry_point("answer").compile()
    worker = log.worker({"talker": graph}, stream_modes=["messages"])
    await worker.start("talker", {"messages": [("user", "Well?")]}, thread_id="t1", run_id="r1")
    async with visiting(browser, api, "/runs/r1") as page:
        await expect(panel(page, "Live output").locator("pre")).to_have_text("Revenue grew by 12%")
        may_finish.set()
        await expect(steps(page, "Outcome")).to_contain_text("success")


@embedded_only
async def test_a_hidden_tab_frees_its_connections_and_then_catches_up(browser, log, api):
    async def set_hidden(is_hidden):
        await page.evaluate(SET_HIDDEN, is_hidden)

        async def has_settled():
            return f"threadlog_open_streams {0 if is_hidden else 2}\n" in (await api.get("/metrics")).text

        await eventually(has_settled)

    await admit(log)
    async with visiting(browser, api, "/runs/r1") as page:
        await expect(steps(page)).to_have_count(1)
        await set_hidden(True)
        await put(log, "meanwhile")
        await set_hidden(False)
        await expect(steps(page)).to_contain_text(["run admitted", "meanwhile"])
        await expect(steps(page)).to_have_count(2)


@embedded_only
@pytest.mark.parametrize("width", [1280, 360])
async def test_whatever_an_agent_wrote_is_shown_as_text_and_fits(browser, log, api, width):
    ids = {"run_id": MARKUP, "thread_id": MARKUP}
    await admit(log, **ids, owner=MARKUP, user_id=MARKUP, assistant_id=MARKUP)
    await log.runs.start_run(MARKUP)
    await log.runs.update_run_progress(MARKUP, first_human_message=MARKUP + "x" * 500)
    for event_type in ("llm.ai.response", MARKUP):
        await put(
            log, MARKUP + "\u2028" + "x" * 500, **ids, event_type=event_type, metadata={"usage": MARKUP}
        )
    await put_receipt(log, **ids, presented=1, paths=[MARKUP])
    await log.stream.publish(MARKUP, "messages", [{"content": MARKUP}, {}])
    made_of_markup = "main img, main script, a[href*='//x.invalid']"

    async with visiting(browser, api, width=width) as page:
        await expect(run_ids(page)).to_have_text([MARKUP])
        assert await page.locator(made_of_markup).count() == 0
        assert await fits_its_window(page)
        await run_ids(page).click(position={"x": 5, "y": 5})
        await steps(page, "Model").locator("summary").click()
        for place in (
            "h1",
            ".owner text",
            ".details pre",
            ".files",
            "dl",
            "aside pre",
            "[data-sort=Journal]",
        ):
            await expect(page.locator(place)).to_contain_text(MARKUP)
        assert await page.locator(made_of_markup).count() == 0
        assert await fits_its_window(page)


@embedded_only
async def test_any_step_of_a_long_run_and_any_run_of_many_can_be_reached(browser, log, api):
    await asyncio.gather(*(admit(log, f"run-{number}", thread_id=f"t-{number}") for number in range(60)))
    await admit(log)
    entry = {"thread_id": "t1", "run_id": "r1", "event_type": "llm.ai.response"}
    await log.events.put_batch([entry | {"content": f"entry {number}."} for number in range(1, 6000)])

    async with visiting(browser, api) as page:
        await expect(run_ids(page)).to_have_count(50)
        newest = await run_ids(page).all_inner_texts()
        await page.get_by_role("link", name="Older runs").click()
        await expect(run_ids(page)).to_have_count(11)
        assert len({*newest, *await run_ids(page).all_inner_texts()}) == 61
        await page.get_by_role("link", name="Newest runs").click()
        await page.get_by_role("link", name="r1", exact=True).click()

        def text(words):
            return page.locator(".timeline .text", has_text=words)

        await expect(text("entry 5999.")).to_be_in_viewport()
        await put(log, "the newest")
        await expect(text("the newest")).to_be_in_viewport()
        assert await page.locator("main *").count() < 4000
        await page.get_by_role("slider").fill("3000")
        await expect(page.locator(".pinned .text")).to_have_text("entry 3000.")
        await put(log, "while looking back")
        await expect(page.locator(".caption")).to_contain_text("step 3,001 of 6,002")
        await expect(text("entry 3000.")).to_be_in_viewport()
        await page.get_by_role("button", name="Show earlier steps (2,900)").click()
        await page.get_by_role("button", name="Show later steps (2,902)").click()
        await expect(steps(page)).to_have_count(600)
        assert await text("entry").all_inner_texts() == [f"entry {n}." for n in range(2700, 3300)]


@embedded_only
async def test_a_deleted_run_opens_from_the_past_and_an_erased_one_leaves_the_screen(browser, log, api):
    await succeed(log, "deleted", thread_id="t2")
    await log.runs.delete("deleted")
    deleted_at = datetime.fromisoformat((await log.history("deleted"))[-1]["at"])
    then = (deleted_at - timedelta(microseconds=1)).isoformat()
    await admit(log, lease=-60)
    await put(log, "secret")
    async with visiting(browser, api, allowed=["404"]) as page:
        await type_in(page, "As of", then)
        await page.get_by_role("link", name="deleted").click()
        await expect(panel(page, "State")).to_contain_text("Statussuccess")
        await expect(steps(page).first.locator(".tag")).to_have_text("deleted")

        await page.goto(f"{api.base_url}/#/runs/r1")
        await expect(panel(page, "Timeline")).to_contain_text("secret")
        await log.erase("t1")
        await expect(page.get_by_role("alert")).to_have_text("there is no run r1")
        await expect(page.locator("body")).not_to_contain_text("secret")


@embedded_only
async def test_the_page_asks_for_the_token(browser, log):
    await admit(log)
    async with (
        serving(log, Access(token=TOKEN)) as api,
        visiting(browser, api, "/runs/r1", allowed=["401"]) as page,
    ):
        await type_in(page, "Token", "not-the-right-token")
        await expect(page.get_by_role("alert")).to_have_text("That token was not accepted.")
        await type_in(page, "Token", TOKEN)
        await expect(steps(page)).to_contain_text(["run admitted"])
        await expect(page.locator("#health")).to_have_text("healthy")
        assert TOKEN not in page.url
