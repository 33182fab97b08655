"""Real Chromium, which can reach a gateway on loopback and nothing else."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.tools import needs_program

_FLAGS = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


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
        page.goto(f"{gate.url}/club#{view}")
        yield page
    assert faults == []
