"""Real Chromium, which can reach a gateway on loopback and nothing else."""

from contextlib import contextmanager

from playwright.sync_api import Error, sync_playwright

from club.base.waiting import wait_until

from support.tools import needs_program

_FLAGS = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
_NETWORK_CHANGED = "net::ERR_NETWORK_CHANGED"


@contextmanager
def chromium():
    program = needs_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS, env={})
        yield browser
        browser.close()


@contextmanager
def dashboard(browser, gate, view="overview", **options):
    """It fails on an error in a script, on what the page's policy had to block, and on a request to elsewhere."""
    faults = []
    with browser.new_context(**{"viewport": {"width": 1200, "height": 800}, **options}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(gate.url) or faults.append(request.url))
        assert wait_until(lambda: _loads_whole(page, f"{gate.url}/club#{view}"), 60)
        yield page
    assert faults == []


def _loads_whole(page, url):
    """Chromium drops the requests that are connecting whenever another test's container joins or leaves a network."""
    failures = []
    page.goto("about:blank")
    page.on("requestfailed", lambda request: failures.append(request.failure))
    try:
        page.goto(url)
    except Error as error:
        if _NETWORK_CHANGED not in error.message:
            raise
        return False
    return _NETWORK_CHANGED not in failures
