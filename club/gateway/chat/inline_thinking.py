"""Takes the thinking and its tags out of the answer, for a model whose format the engine knows badly or not at all."""

from collections import defaultdict
from contextlib import aclosing

from club.engines.base import TEMPLATE_OPTIONS, Json
from club.engines.streams import InlineTags, joined
from club.engines.think_detection import ModelThinking
from club.engines.think_format import USUAL_OPTION
from club.gateway.chat.call_or_answer import Chunks, Send


async def separating_thinking(send: Send, thinking: ModelThinking, body: Json) -> Chunks:
    """Stands in for `send`."""
    is_open = _prompt_opens_thinking(thinking, body)
    is_continued = body["messages"][-1].get("role") == "assistant"
    streams: defaultdict[int, InlineTags] = defaultdict(
        lambda: InlineTags(thinking.format, inside=is_open, is_closed=is_continued)
    )
    async with aclosing(send(body)) as chunks:
        async for chunk in chunks:
            for choice in chunk["choices"]:
                if "delta" in choice:
                    _separate(choice["delta"], streams[choice.get("index", 0)], last=bool(choice.get("finish_reason")))
                    continue
                # A whole reply repeats what it continues.
                is_closed = thinking.format.closing in (choice["message"].get("content") or "")
                was_cut_off = choice.get("finish_reason") == "length" and not is_continued
                tags = InlineTags(thinking.format, inside=is_open and (is_closed or was_cut_off))
                _separate(choice["message"], tags, last=True)
            yield chunk


def _prompt_opens_thinking(thinking: ModelThinking, body: Json) -> bool:
    """Under a schema or a regex, the engine has the model answer at once."""
    if "response_format" in body or body.get("structured_outputs", {}).keys() & {"regex", "choice"}:
        return False
    return body.get(TEMPLATE_OPTIONS, {}).get(USUAL_OPTION) in thinking.opened_when


def _separate(message: Json, tags: InlineTags, *, last: bool) -> None:
    reasoning, content = joined(tags.read(message, last))
    key = "reasoning" if message.get("reasoning") else "reasoning_content"
    if reasoning or message.get(key):
        message[key] = reasoning
    if content or message.get("content"):
        message["content"] = content.lstrip("\n") if reasoning else content
