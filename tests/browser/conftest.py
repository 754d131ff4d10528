import pytest
from playwright.async_api import async_playwright

from tests.support.programs import find_program
from tests.support.waiting import PATIENCE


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
