import pytest
from playwright.async_api import async_playwright, expect

from tests.support.programs import find_program
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
async def browser():
    """One profile of the system's Chromium."""
    chromium = find_program("chromium")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium)
        profile = await launched.new_context()
        profile.set_default_timeout(PATIENCE * 1000)
        yield profile
        await launched.close()


@pytest.fixture
async def page(browser):
    """A tab. An uncaught error or a breach of the Content-Security-Policy fails the test."""
    faults = []
    browser.on("weberror", lambda thrown: faults.append(thrown.error.stack))
    browser.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield await browser.new_page()
    assert faults == []
