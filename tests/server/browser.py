"""Chromium, with no way out of this machine, and a page that notes whatever it should not do."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.conftest import skip_or_fail

PATIENCE_MS = 60_000
NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@asynccontextmanager
async def chromium():
    if not (program := next(filter(None, map(shutil.which, NAMES)), None)):
        skip_or_fail("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
    ):
        yield browser


@asynccontextmanager
async def visiting(browser, api, place="/", *, width=1280, allowed=()):
    """Fails on a dialog, a request to another origin, or a console error with none of the `allowed` words."""
    origin, faults = str(api.base_url).rstrip("/") + "/", []

    def note_request(request):
        if not request.url.startswith(origin):
            faults.append(f"a request to {request.url}")

    def note_console(message):
        if message.type in ("error", "warning") and not any(words in message.text for words in allowed):
            faults.append(message.text)

    async with await browser.new_context(viewport={"width": width, "height": 900}) as context:
        page = await context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", note_request)
        page.on("console", note_console)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(f"a dialog: {dialog.message}"))
        await page.goto(f"{origin}#{place}")
        yield page
    assert not faults
