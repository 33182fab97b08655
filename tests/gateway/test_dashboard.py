"""The dashboard in real Chromium, its actions, and the metrics."""

import subprocess
from contextlib import contextmanager

import requests
from playwright.sync_api import expect, sync_playwright

from club.base.waiting import wait_until

from support.gateway import gateway, refusal
from support.tools import needs_program

MARKUP = "<img/src=x/onerror=alert(1)>"
KEY = {"Authorization": "Bearer key"}


@contextmanager
def browsing(gate):
    """It can reach the gateway and nothing else."""
    flags = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs_program("chromium"), args=flags, env={})
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(gate.url) or faults.append(request.url))
        page.goto(f"{gate.url}/club")
        yield page
        browser.close()
    assert faults == []


def test_the_page_asks_for_the_key_shows_text_as_text_and_switches(rig, nvml):
    rig.env |= nvml.env
    rig.switch("demo/mtp", served_names=MARKUP)
    rig.write("variants/other.yaml", f"extends: demo/mtp\nsummary: {MARKUP}\nsettings: {{port: {rig.port}}}")
    with gateway(rig, "--allow-actions", "--api-key", "key") as gate, browsing(gate) as page:
        expect.set_options(timeout=60_000)
        assert gate.chat("any:scratchpad", headers=KEY).ok
        page.get_by_label("The gateway's key").fill("key")
        page.keyboard.press("Enter")
        for part, text in {
            "stacks": MARKUP,
            "requests": MARKUP,
            "variants": MARKUP,
            "cards": "288 W",
            "log": "eval time",
        }.items():
            expect(page.locator(f"#{part}")).to_contain_text(text)
        assert page.locator("img").count() == 0
        page.get_by_label("Switch to other").click()
        expect(page.locator("#action")).to_contain_text("is healthy after")
        expect(page.locator("#events")).to_contain_text("switch other")
        page.get_by_role("button", name="Stop").click(timeout=60_000)
        page.get_by_role("button", name="Start").click(timeout=60_000)
        expect(page.locator("#events")).to_contain_text("start other")
        page.set_viewport_size({"width": 375, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert rig.states() == {"other": "serving"}


def test_actions_are_off_by_default_and_refused_from_elsewhere(shared_rig):
    def stop(gate, **options):
        return refusal(requests.post(f"{gate.url}/club/api/stop", **{"json": {"stack": "demo/mtp"}, **options}))

    with gateway(shared_rig) as gate:
        assert stop(gate) == (403, "actions_off")
    with gateway(shared_rig, "--allow-actions", "--api-key", "key", "--allow-origin", "http://chat.test") as gate:
        assert stop(gate) == refusal(requests.get(f"{gate.url}/club/metrics")) == (401, "invalid_api_key")
        for origin in ("http://other.test", "http://chat.test"):
            assert stop(gate, headers=KEY | {"Origin": origin}) == (403, "foreign_origin")
        assert stop(gate, headers=KEY, json=None, data='{"stack": "demo/mtp"}') == (403, "foreign_origin")
        for variant in ("./compose.yml", "org/repo", "--down"):
            asked = requests.post(f"{gate.url}/club/api/switch", json={"variant": variant}, headers=KEY)
            assert refusal(asked) == (404, "unknown_variant")
    assert shared_rig.states() == {"demo/mtp": "serving"}


def test_metrics_and_token_totals_also_during_a_switch(rig, nvml):
    rig.env |= nvml.env
    rig.switch("demo/mtp")
    with gateway(rig) as gate:
        usage = gate.chat("any:scratchpad", messages=[{"role": "user", "content": "private words"}]).json()["usage"]
        assert "usage" not in gate.chat(stream=True, max_tokens=5).text
        page = requests.get(f"{gate.url}/club/metrics").text
        checked = subprocess.run(
            [needs_program("promtool"), "check", "metrics"], input=page, text=True, capture_output=True
        )
        assert (checked.returncode, checked.stderr) == (0, "")
        for line in (
            'club_actions_total{action="switch",outcome="ok"} 1.0',
            'club_gates_total{gate="fire",status="pass"} 1.0',
            'club_gateway_requests_total{model="tiny-mtp"} 2.0',
            'club_gpu_power_watts{card="0",name="NVIDIA GeForce RTX 3090"} 287.5',
        ):
            assert line in page
        switching = rig.start(*rig.switch_arguments("demo/mtp", "--force"))
        assert wait_until(lambda: "club_switching 1.0" in requests.get(f"{gate.url}/club/metrics", timeout=10).text, 30)
        rig.finish(switching)
    default, scratchpad = rig.json("history").json["usage"]
    assert (default["preset"], default["thinking_tokens"] + default["answer_tokens"]) == ("default", 5)
    assert (scratchpad["prompt_tokens"], scratchpad["thinking_tokens"]) == (usage["prompt_tokens"], 60)
    assert b"private" not in (rig.home.state / "history.sqlite3").read_bytes()
