"""The dashboard in real Chromium, in front of the in-memory rig and of real llama-server."""

import json
import os
import re
import threading

import pytest
import requests
from playwright.sync_api import expect

from support.browser import chromium, dashboard
from support.gateway import gateway_for
from support.hub import Hub
from support.memory_gateway import add_variant, memory_gateway
from support.memory_sleep import add_sleepers
from support.qwen import template_file
from support.scripted_model import write_scripted_model
from support.servers import answering

pytestmark = pytest.mark.slow

MARKUP = "<img/src=x/onerror=alert(1)>"
VIEWS = ("Overview", "Chat", "Variants", "Connect", "Log")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as running:
        yield running


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_view(page, name):
    page.get_by_role("link", name=name).click()
    expect(page.locator(f"#{name.lower()}-view")).to_be_visible()


def stack(page, variant):
    return page.locator(".stack", has=page.get_by_role("heading", name=variant))


def say(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_it_shows_tenants_and_sleepers_and_its_buttons_change_the_rig(browser, memory, monkeypatch):
    add_sleepers(memory, monkeypatch, "a")
    memory.club.switch(memory.add_model("e", 500, task="embed", pin=True))
    memory.club.switch("my/a")
    memory.add_model("b", 9000)
    memory.add_model("r", 300, task="rerank")
    memory.add_model("huge", 30000)
    with memory_gateway(memory, allows_actions=True) as gate, dashboard(browser, gate, "variants") as page:
        expect(page.get_by_label("Switch to my/b")).to_be_visible()
        page.get_by_text("cannot start now").click()
        huge = page.locator("details .row", has_text="my/huge")
        expect(huge).to_contain_text("MiB")
        assert huge.get_by_role("button").count() == page.get_by_label("Switch to my/a").count() == 0

        press(page, "Switch to my/b")
        expect(page.locator("#action")).to_contain_text("Switch to my/bok")
        press(page, "Add my/r beside the others")
        expect(page.locator("#action")).to_contain_text("Switch to my/rok")
        open_view(page, "Overview")
        expect(stack(page, "my/a")).to_contain_text(re.compile("sleeping.*10.7 GB of RAM"))
        expect(stack(page, "my/e")).to_contain_text("servingembedpinned")
        expect(stack(page, "my/r")).to_contain_text("servingrerank")
        expect(page.locator("#cards .row", has_text="my/e")).to_contain_text(f"pinned{500 + 480 + 256:,} MiB")
        assert memory.served() == "b"

        press(page, "Stop my/r")
        expect(stack(page, "my/r")).to_contain_text("stopped")
        press(page, "Start my/r")
        expect(stack(page, "my/r")).to_contain_text("serving")
        press(page, "Roll back to my/a")
        expect(page.locator("#events")).to_contain_text("rollback my/a")
    assert memory.served() == "a"


def test_a_click_that_spans_a_change_of_the_rig_is_not_lost(browser, memory):
    memory.club.switch(memory.add_model("a", 100))
    with memory_gateway(memory, allows_actions=True) as gate, dashboard(browser, gate) as page:
        page.get_by_label("Stop my/a").hover()
        page.mouse.down()
        memory.club.switch(memory.add_model("e", 100, task="embed"), keep=True)
        expect(page.locator("#cards")).to_contain_text("my/e")
        expect(page.locator("#headline")).to_have_text("Connected")
        page.mouse.up()
        expect(stack(page, "my/a")).to_contain_text("stopped")


def test_a_download_shows_its_progress_resumes_and_ends_in_a_switch(browser, memory, monkeypatch):
    content = memory.weights.read_bytes() + os.urandom(4 << 20)
    add_variant(memory, "new", weights="new.gguf", model_dir=str(memory.weights.parent))
    path = memory.home.config / "variants" / "my" / "new.yaml"
    model = {"name": "new", "weights": [{"path": "new.gguf", "repo": "some/repo", "file": "new.gguf"}]}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model": model}))
    with Hub({"new.gguf": content}).running() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        hub.stall_after = 2 << 20
        with memory_gateway(memory, allows_actions=True) as gate, dashboard(browser, gate, "variants") as page:
            press(page, "Download my/new")
            expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "50")
            expect(page.locator("#downloads")).to_contain_text("Downloading new.gguf · 2 MB of 4 MB")
            assert page.get_by_label("Switch to my/new").count() == 0
            press(page, "Switch to test/plain")  # a download holds up no switch
            expect(page.locator("#action")).to_contain_text("test/plainok")

            with page.expect_response("**/cancel"):
                press(page, "Cancel the download of my/new")
            hub.stall_after = None
            hub.released.set()
            expect(page.locator("#downloads")).to_contain_text("cancelled")
            press(page, "Download my/new")
            press(page, "Switch to my/new")
            expect(page.locator("#action")).to_contain_text("my/newok")
    assert memory.weights.with_name("new.gguf").read_bytes() == content
    assert hub.downloads[-1][1] >= 2 << 20
    assert memory.served() == "new"


def test_on_a_dark_phone_it_asks_for_the_key_and_no_view_overflows_or_takes_text_for_markup(browser, memory):
    name = MARKUP + "x" * 80
    memory.switch(name)
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark", "permissions": ["clipboard-read"]}
    with memory_gateway(memory, api_key="secret") as gate, dashboard(browser, gate, **phone) as page:
        for key in ("wrong", "secret"):
            page.get_by_label("The gateway's key").fill(key)
            with page.expect_response("**/status"):
                page.keyboard.press("Enter")
        shown = dict(zip(VIEWS, (name, "not saved", "test/plain", "$CLUB_GATEWAY_KEY", "nothing in"), strict=True))
        for view, text in shown.items():
            open_view(page, view)
            expect(page.locator(".view:visible")).to_contain_text(text)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, view
        assert page.locator("main img, .stack button, #variants button").count() == 0
        assert "secret" not in page.content()
        expect(page.locator("body")).to_have_css("background-color", "rgb(13, 16, 22)")

        open_view(page, "Connect")
        page.get_by_label("Client").select_option("codex")
        press(page, "Copy ~/.codex/config.toml")
        assert f'base_url = "{gate.url}/v1"' in page.evaluate("navigator.clipboard.readText()")


def test_the_chat_puts_bounded_beside_free_thinking_with_the_gateways_own_counts(browser, llama, tmp_path):
    script = ["Well,", " let", " me", " see", "</think>", f"\n\n{MARKUP}", "\n```py\n", "print(1)", "\n```"]
    model = write_scripted_model(tmp_path / "m.gguf", script)
    url = llama("--metrics", "--chat-template-file", template_file(), model=model)
    with gateway_for(url, "llamacpp", tmp_path) as gate, dashboard(browser, gate, "chat") as page:
        page.get_by_label("Thinking", exact=False).first.select_option("budget-1000")
        page.get_by_label("Beside free thinking").check()
        say(page, "One")
        expect(page.locator(".cost .counts")).to_have_count(2)
        bounded, free = page.locator(".reply").all()
        assert bounded.bounding_box()["y"] == free.bounding_box()["y"]
        expect(free.locator(".thoughts")).to_contain_text("Well, let me see")
        expect(free.locator(".text")).to_contain_text(MARKUP)
        expect(free.locator("pre")).to_have_text("print(1)")
        assert page.locator("main img").count() == 0

        with page.expect_request("**/completions") as sent:
            say(page, "Two")
        one, answer, two = sent.value.post_data_json["messages"]
        assert (one["content"], two["content"], "Well" in answer["content"]) == ("One", "Two", False)
        expect(page.locator(".cost .counts")).to_have_count(4)
        counts = page.locator(".cost .counts").all_inner_texts()
        seconds = page.locator(".reply .end").all_inner_texts()

        open_view(page, "Overview")
        expect(page.locator("#requests .counts")).to_have_text(counts[::-1])
        expect(page.locator("#requests .end")).to_have_text(seconds[::-1])
        expect(page.locator("#overview-view").get_by_text("tokens a second")).to_have_count(1)
        status = requests.get(f"{gate.url}/club/api/status").json()
        assert [request["preset"] for request in status["requests"]] == ["think", "budget-1000"] * 2


def test_stop_ends_the_generation_and_a_failure_is_shown_in_its_place(browser, tmp_path):
    hung_up = threading.Event()

    def answer(handler, body):
        if handler.path != "/v1/chat/completions":
            pages = {"/health": {}, "/v1/models": {"data": [{"id": "m", "owned_by": "llamacpp"}]}}
            return (200, pages[handler.path]) if handler.path in pages else (404, {})
        if body["messages"][-1]["content"] == "Fail":
            return 500, {"error": {"message": MARKUP}}
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        handler.wfile.write(b'data: {"choices": [{"index": 0, "delta": {"content": "So far"}}]}\n\n')
        handler.rfile.read(1)  # until the connection closes
        return hung_up.set()

    with (
        answering(answer) as url,
        gateway_for(url, "llamacpp", tmp_path, gates="serves") as gate,
        dashboard(browser, gate, "chat") as page,
    ):
        say(page, "Go on")
        expect(page.locator(".reply")).to_contain_text("So far")
        expect(page.get_by_label("Beside free thinking")).to_be_disabled()
        press(page, "Stop")
        expect(page.locator(".reply")).to_contain_text("Stopped")
        assert hung_up.wait(10)
        say(page, "Fail")
        expect(page.locator(".reply .bad")).to_contain_text(MARKUP)
        press(page, "New chat")
        expect(page.locator(".reply")).to_have_count(0)
