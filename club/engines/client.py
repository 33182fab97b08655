"""HTTP to an engine."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import urllib3

from club.base.cached import cached_property
from club.base.secrets import Secrets
from club.engines import ENGINE_NAMES, GENERIC, Engine, engine_named
from club.engines.activity import Activity
from club.engines.base import TEMPLATE_OPTIONS, EngineStatus, Json
from club.engines.replies import Reply, read_reply, stream_with_usage
from club.engines.streams import InlineTags, Piece, StreamReader
from club.engines.think_detection import HELLO, ModelThinking
from club.engines.think_format import ThinkFormat
from club.engines.think_probe import ThinkProbe
from club.errors import BadInput, ClubError, shorten

T = TypeVar("T")
CHAT_PATH = "/v1/chat/completions"
EMBEDDINGS_PATH = "/v1/embeddings"
RERANK_PATH = "/v1/rerank"
GATEWAY_OWNER = "club"
_PROMPT_FIELDS = (
    "messages",
    "tools",
    "tool_choice",
    TEMPLATE_OPTIONS,
    "continue_final_message",
    "add_generation_prompt",
)
_RAW_REPLY_LIMIT_S = 180
_QUICK_S = 10
_NO_SUCH_ROUTE = (404, 405, 501)
_TOKEN_LIMIT_PROBE = 'root ::= text\ntext[max_tokens=1] ::= "a"'


class ServerError(ClubError):
    """`status` is None when no HTTP answer came."""

    def __init__(self, code: str, message: str, hint: str, status: int | None = None) -> None:
        super().__init__(code, message, hint)
        self.status = status


class TooSlow(ServerError):
    """The server took the request but did not answer in time."""


class NoAnswer(ServerError):
    """A question about the server went unanswered. That proves nothing about it, and is never remembered."""


def base_url(given: str) -> str:
    """Takes an address as people paste it: without a scheme, or with /v1 and more at the end."""
    try:
        parts = urlsplit(given.strip() if "://" in given else f"http://{given.strip()}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        valid = False
    if not valid or " " in parts.netloc:
        hint = "Write it as http://127.0.0.1:8020, and give any key with --api-key."
        raise BadInput("bad_url", "--url is not the address of a server.", hint)
    return f"{parts.scheme}://{parts.netloc}{(parts.path + '/').partition('/v1/')[0].rstrip('/')}"


class Client:
    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        engine: Engine | None = None,
        think_format: ThinkFormat | None = None,
    ) -> None:
        """Without `engine`, the server must be one that club knows. With GENERIC, it may turn out to be one."""
        self.url = url
        self.api_key = api_key
        self.headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._given_engine = engine
        self.think_probe = ThinkProbe(self, think_format)
        self._refused_fields: dict[str, bool] = {}  # once the server has shown it
        self._token_ids: dict[str, int | None] = {}
        self._takes_token_limits: bool | None = None

    @contextmanager
    def _open(self, path: str, body: Json | None, timeout: tuple[float, float]) -> Iterator[requests.Response]:
        # A connection a request, since llama-server may reset a reused one; and never through a proxy.
        with requests.Session() as session:
            session.trust_env = self.url.startswith("https")
            method = "GET" if body is None else "POST"
            try:
                with session.request(
                    method, self.url + path, json=body, headers=self.headers, timeout=timeout, stream=True
                ) as response:
                    if response.status_code != 200:
                        raise self._refusal(response.status_code, response.text)
                    yield response
            except requests.ReadTimeout:
                raise self._too_slow(timeout[1]) from None
            except requests.RequestException as error:
                if error.args and isinstance(error.args[0], urllib3.exceptions.ReadTimeoutError):
                    raise self._too_slow(timeout[1]) from None
                hint = "See whether it runs (`club status`), and why not (`club logs`)."
                raise ServerError("unreachable", f"Nothing answers at {self.url}.", hint) from None

    def _too_slow(self, limit_s: float) -> TooSlow:
        return TooSlow("timeout", f"{self.url} gave no answer within {limit_s:g} s.", "See `club logs`.")

    def _refusal(self, status: int, text: str) -> ServerError:
        if status in (401, 403):
            message = f"{self.url} {'refused the' if self.headers else 'wants an'} API key."
            return ServerError("unauthorized", message, "Give the right one with --api-key or CLUB_API_KEY.", status)
        try:
            error = json.loads(text)["error"]
            text = str(error["message"] if isinstance(error, dict) else error)
        except (ValueError, LookupError, TypeError):
            pass
        text = Secrets([self.api_key]).hide_all(text)
        hint = "Wait until it has loaded." if status == 503 else "See the server's log."
        return ServerError("server_error", f"The server answered {status}: {shorten(text, 200)}.", hint, status)

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            message = f"{self.url}{path} did not answer as vLLM or llama.cpp would."
            raise ServerError("not_an_engine", message, "Check the address and the port.", 200) from None

    def call(self, path: str, body: Json | None, read: Callable[[Any], T], limit_s: float = _QUICK_S) -> T:
        with self._open(path, body, (_QUICK_S, limit_s)) as response:
            content = response.content
        with self._reading(path):
            return read(json.loads(content))

    def is_healthy(self) -> bool:
        try:
            # A connection made while a container's network comes up can stall for a second; a new one does not.
            with self._open((self._given_engine or Engine).health_path, None, (0.2, 2)):
                return True
        except ServerError:
            return False

    @cached_property
    def models(self) -> list[Json]:
        """Requests that name no model go to the first, so that is one that chats, where the server shows which do."""
        models = self.call(
            "/v1/models", None, lambda body: [{**model, "id": str(model["id"])} for model in body["data"] or ()]
        )
        if len(models) < 2 or models[0].get("owned_by") in (GATEWAY_OWNER, "vllm"):  # vLLM lists one model's names
            return models
        first = next(filter(self._seems_to_chat, models), models[0])
        return [first, *(model for model in models if model is not first)]

    def _seems_to_chat(self, model: Json) -> bool:
        """Ollama says so. Elsewhere there is only the name to go by."""
        with suppress(ServerError):
            return self.call("/api/show", {"model": model["id"]}, lambda shown: "completion" in shown["capabilities"])
        return not re.search("embed|rerank", model["id"], re.IGNORECASE)

    @property
    def model_names(self) -> list[str]:
        return [name for model in self.models for name in (model["id"], *model.get("aliases", ()))]

    @property
    def is_gateway(self) -> bool:
        return bool(self.models) and self.models[0].get("owned_by") == GATEWAY_OWNER

    @cached_property
    def engine(self) -> Engine:
        if self._given_engine and self._given_engine is not GENERIC:
            return self._given_engine
        owner = str(self.models[0].get("engine" if self.is_gateway else "owned_by")) if self.models else "nobody"
        if self._given_engine is None and (
            owner not in ENGINE_NAMES or (owner == GENERIC.name and not self.is_gateway)
        ):
            message = f"{self.url} is neither vLLM nor llama.cpp: its model is owned by {shorten(owner)}."
            raise ServerError("not_an_engine", message, "Give the engine's own address, not a proxy's.", 200)
        return engine_named(owner)

    @property
    def context(self) -> int | None:
        return self.engine.read_context(self.models[0]) if self.models else None

    def naming_model(self, body: Json) -> Json:
        with self._reading("/v1/models"):
            return {"model": self.models[0]["id"], **body}

    def generate(self, body: Json, limit_s: float) -> Reply:
        """A chat, or with `prompt` in the body a plain continuation."""
        if body.get("stream"):
            return self.stream(body, limit_s)
        path = "/v1/completions" if "prompt" in body else CHAT_PATH
        with self._generating(path, body, limit_s) as response:
            content = response.content
        with self._reading(path):
            return read_reply(self.engine, json.loads(content))

    @contextmanager
    def _generating(self, path: str, body: Json, limit_s: float) -> Iterator[requests.Response]:
        """A model that has no Jinja template refuses options for one. They would mean nothing to it, so they go."""
        body = self.naming_model(body)
        if self._refused_fields.get(TEMPLATE_OPTIONS):
            body.pop(TEMPLATE_OPTIONS, None)
        with ExitStack() as opened:
            try:
                response = opened.enter_context(self._open(path, body, (_QUICK_S, limit_s)))
            except ServerError as error:
                if TEMPLATE_OPTIONS not in body or not self._is_refusal_of(TEMPLATE_OPTIONS, error):
                    raise
                self._refused_fields[TEMPLATE_OPTIONS] = True
                del body[TEMPLATE_OPTIONS]
                response = opened.enter_context(self._open(path, body, (_QUICK_S, limit_s)))
            yield response

    @property
    def takes_template_options(self) -> bool:
        """Whether a chat request may have `chat_template_kwargs`."""
        return self._takes({TEMPLATE_OPTIONS: {}})

    @property
    def takes_budgets(self) -> bool:
        """vLLM takes none without a reasoning parser."""
        return self._takes(self.engine.budget_fields(1))

    def _takes(self, fields: Json) -> bool:
        [field] = fields
        if field in self.engine.refusable_fields and field not in self._refused_fields:
            try:  # a refusal comes at once, before the request waits for its turn
                self.call(CHAT_PATH, self.naming_model({"messages": HELLO, "max_tokens": 1, **fields}), dict, 2)
                self._refused_fields[field] = False
            except ServerError as error:
                self._refused_fields[field] = self._is_refusal_of(field, error)
        return not self._refused_fields.get(field)

    def _is_refusal_of(self, field: str, error: ServerError) -> bool:
        words = self.engine.refusable_fields.get(field)
        return words is not None and words in str(error)

    def stream(
        self,
        body: Json,
        silence_s: float,
        show: Callable[[Piece], None] = lambda _: None,
        tags: InlineTags | None = None,
    ) -> Reply:
        reader = StreamReader(self.engine, tags)
        body = body | stream_with_usage()
        with self._generating(CHAT_PATH, body, silence_s) as response:
            for line in response.iter_lines(chunk_size=None):
                data = line.removeprefix(b"data:").strip()
                if not line.startswith(b"data:") or data == b"[DONE]":
                    continue
                with self._reading(CHAT_PATH):
                    chunk = json.loads(data)
                    if "error" in chunk:  # vLLM has sent its 200 by the time that it reads a grammar
                        raise self._refusal(int(chunk["error"].get("code", 500)), data.decode())
                    pieces = reader.feed(chunk)
                for piece in pieces:
                    show(piece)
        if reader.finish_reason is None:
            raise ServerError("unreachable", f"{self.url} ended the reply halfway.", "See the server's log.")
        return reader.reply()

    def status(self, limit_s: float = 2) -> EngineStatus | None:
        """None if the page is switched off or slow."""
        try:
            return self._status(limit_s)
        except ServerError:
            return None

    def activity(self, log: Callable[[], str] = str) -> Activity:
        """All unknown if the page is switched off or slow."""
        with suppress(ServerError):
            with self._open("/metrics", None, (2, 2)) as response:
                page = response.text
            with self._reading("/metrics"):
                return self.engine.read_activity(page, log)
        return Activity()

    def slot_count(self) -> int | None:
        with suppress(ServerError):
            if self.engine.slots_path:
                return self.call(self.engine.slots_path, None, lambda page: int(page["total_slots"]))
        return None

    def in_flight(self) -> int:
        """llama-server answers only between two steps, so during a long prompt its silence means that it is busy."""
        try:
            return self._status(2).in_flight
        except ServerError as error:
            return int(isinstance(error, TooSlow))

    def _status(self, limit_s: float) -> EngineStatus:
        path = self._route(self.engine.status_path)
        with self._open(path, None, (limit_s, limit_s)) as response:
            page = response.text
        with self._reading(path):
            return self.engine.read_status(page)

    def tokens(self, text: str) -> list[int] | None:
        """None if the server has no tokenizer to ask. Raises NoAnswer if it has one, and that fails."""
        try:
            body = self.naming_model(self.engine.tokenize_request(text))
            return self.call("/tokenize", body, lambda answer: [int(token) for token in answer["tokens"]])
        except ServerError as error:
            if error.status in _NO_SUCH_ROUTE:
                return None
            if error.status in (401, 403):
                raise
            raise NoAnswer(error.problem.code, f"/tokenize failed. {error}", error.problem.hint, error.status) from None

    def token_of(self, text: str) -> int | None:
        """Its id, where the text is one token. Raises NoAnswer."""
        if text not in self._token_ids:
            tokens = self.tokens(text)
            self._token_ids[text] = tokens[0] if tokens and len(tokens) == 1 else None
        return self._token_ids[text]

    @property
    def close_token(self) -> int | None:
        """The id of the tag that closes the thinking, where that is one token. Raises NoAnswer."""
        return self.token_of(self.thinking.format.closing)

    def prompt(self, chat: Json) -> str:
        """What the chat template makes of this request."""
        return self.call(self._route(self.engine.prompt_path), self._prompt_request(chat), self.engine.read_prompt)

    def count_prompt(self, chat: Json) -> int:
        """On llama.cpp, an image counts as a few tokens only."""
        path = self._route(self.engine.prompt_path)
        rendered: Json = self.call(path, self._prompt_request(chat), dict)
        with self._reading(path):
            return len(rendered.get("tokens") or self.tokens(self.engine.read_prompt(rendered)) or ())

    def _route(self, path: str | None) -> str:
        if path is None:
            raise ServerError(
                "not_supported", f"club cannot ask {self.engine.title} that.", "Use vLLM or llama.cpp.", 501
            )
        return path

    def _prompt_request(self, chat: Json) -> Json:
        return self.naming_model(self.engine.prompt_request({key: chat[key] for key in _PROMPT_FIELDS if key in chat}))

    def rendered(self, chat: Json) -> str | None:
        """As `prompt`, but None if the template refuses the chat, or the server has no route for the question."""
        try:
            return self.prompt(chat)
        except ServerError as error:
            if error.status in (*_NO_SUCH_ROUTE, 400, 422, 500):
                return None
            raise

    def raw_reply(self, messages: list[Json], max_tokens: int) -> str:
        """Read from its tokens, since an engine's parser may take tags out of the text. Raises NoAnswer."""
        body = {"messages": messages, "temperature": 0, "max_tokens": max_tokens, "logprobs": True, "top_logprobs": 1}

        def read(reply: Json) -> str:
            tokens = (reply["choices"][0].get("logprobs") or {}).get("content") or ()
            return "".join(token["token"] for token in tokens)

        try:
            return self.call(CHAT_PATH, self.naming_model(body), read, _RAW_REPLY_LIMIT_S)
        except ServerError as error:
            if error.status in (200, 400, 500):
                return ""
            raise NoAnswer(error.problem.code, str(error), error.problem.hint, error.status) from None

    @property
    def template_thinking(self) -> ModelThinking | None:
        return self.think_probe.from_template()

    @property
    def thinking(self) -> ModelThinking:
        return self.think_probe.settled()

    def thinking_fields(self, enabled: bool) -> Json:
        """Turn thinking on or off, by the option that this model's template reads."""
        return {TEMPLATE_OPTIONS: dict((self.template_thinking or ModelThinking()).options(enabled))}

    def grammar_fields(self, grammar: str) -> Json:
        """For a grammar that has been fitted to this model."""
        if self.thinking.format.has_usual_tags:
            return self.engine.grammar_fields(grammar)
        return self.engine.special_token_grammar_fields(grammar)

    @property
    def takes_token_limits(self) -> bool:
        """Whether the server's grammars may say `rule[max_tokens=N]`. Raises NoAnswer."""
        if self._takes_token_limits is None:
            body = {"prompt": "a", "temperature": 0, "max_tokens": 2, **self.engine.grammar_fields(_TOKEN_LIMIT_PROBE)}
            try:
                self.generate(body, _QUICK_S)
            except TooSlow:
                return True  # vLLM refuses a grammar at once, before the request waits for its turn
            except ServerError as error:
                if error.status != 400:
                    raise NoAnswer(error.problem.code, str(error), error.problem.hint, error.status) from None
                self._takes_token_limits = False
            else:
                self._takes_token_limits = True
        return self._takes_token_limits
