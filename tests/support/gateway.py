"""`club gateway` as a process, with the official client pointed at it."""

from contextlib import contextmanager
from tempfile import TemporaryFile

import openai
import requests

from support.ports import reserve_port

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}}]
SCHEMA = {"type": "object", "properties": {"sum": {"enum": [2, 3]}}, "required": ["sum"], "additionalProperties": False}
FORMAT = {"type": "json_schema", "json_schema": {"name": "sum", "schema": SCHEMA}}
# Each engine refuses or ignores this as written: llama.cpp for the underscore, vLLM for the dot.
MINE = 'root ::= "MINE: " a_word "\\n</think>\\n\\n" "ok"\na_word ::= [a-z]{3} ("?" .)?'
SHORT = '#: system: Think in one word.\nroot ::= "SHORT: " [a-z]{3} "\\n</think>\\n\\n" [a-z]{2}'


class Gateway:
    def __init__(self, port, process, log):
        self.url, self.process, self._log = f"http://127.0.0.1:{port}", process, log
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, timeout=120)

    def chat(self, model="tiny-mtp", headers=None, **fields):
        body = {"model": model, "messages": HELLO, "temperature": 0, "max_tokens": 60, **fields}
        return requests.post(
            f"{self.url}/v1/chat/completions",
            json=body,
            headers=headers,
            timeout=120,
            stream=bool(fields.get("stream")),
        )

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read().decode()


@contextmanager
def gateway(club, *flags, **options):
    port = reserve_port()
    with TemporaryFile("a+b") as log:
        process = club.start("gateway", "--port", port, *flags, stderr=log, **options)
        running = Gateway(port, process, log)
        assert f"{running.url}/v1" in process.stdout.readline(), running.log
        try:
            yield running
        finally:
            process.terminate()
        club.finish(process)
        assert "Traceback" not in running.log
        assert "internal_error" not in running.log, running.log


def message(response):
    assert response.ok, response.text
    return response.json()["choices"][0]["message"]


def thinking(response):
    return response.headers["X-Club-Thinking"]


def refusal(response):
    """The status and the code of an error in OpenAI's shape."""
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}, response.text
    return response.status_code, response.json()["error"]["code"]
