import os
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from blendcast.report.page import write_report


def find_chromium():
    """Return the path of `chromium`. As root, install Debian's package if it is missing."""
    if not shutil.which("chromium") and shutil.which("apt-get") and os.geteuid() == 0:
        for task in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
            command = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120", *task]
            subprocess.run(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=True)
    return shutil.which("chromium") or pytest.fail("The report's tests need `chromium` on PATH.")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=["--disable-gpu"])


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a result's report offline. A script error, or a request for anything else, fails the test."""
    errors, path = [], tmp_path / "report.html"
    page = browser.new_page(offline=True, viewport={"width": 1200, "height": 900})
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("request", lambda request: request.url != path.as_uri() and errors.append(request.url))

    def open_page(result, streams=()):
        write_report(result, path, streams)
        assert path.stat().st_size < 10_000_000
        page.goto(path.as_uri(), timeout=120_000)
        return page

    yield open_page
    page.close()
    assert not errors
