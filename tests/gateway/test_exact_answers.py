"""Prefills and stop sequences in Messages, on real llama-server."""

from support.gateway import HELLO, gateway_for
from support.qwen import template_file
from support.scripted_model import write_scripted_model

SCRIPT = ["\n1", " two", " EN", "D of", " it"]


def test_a_prefill_is_not_repeated_and_a_stop_sequence_is_named(llama, tmp_path):
    model = write_scripted_model(tmp_path / "says.gguf", SCRIPT)
    url = llama("--jinja", "--chat-template-file", template_file(), "--reasoning", "off", model=model)
    prefilled = [*HELLO, {"role": "assistant", "content": "Count:"}]
    cases = [
        (prefilled, [], ("\n1 two END of it", "end_turn", None)),
        (prefilled, ["never", "END"], ("\n1 two ", "stop_sequence", "END")),
        (HELLO, ["D of", "two"], ("1 ", "stop_sequence", "two")),
        (HELLO, ["ENTER", "it all"], ("1 two END of it", "end_turn", None)),
        (HELLO, ["1"], ("", "stop_sequence", "1")),
    ]
    with gateway_for(url, "llamacpp", tmp_path) as gate:
        for messages, sequences, expected in cases:
            request = {"model": "tiny", "messages": messages, "max_tokens": 20, "stop_sequences": sequences}
            request["extra_body"] = {"temperature": 0}
            whole = gate.anthropic.messages.create(**request)
            with gate.anthropic.messages.stream(**request) as stream:
                streamed = stream.get_final_message()
            prompt_tokens = gate.anthropic.messages.count_tokens(model="tiny", messages=messages).input_tokens
            for reply in (whole, streamed):
                text = "".join(block.text for block in reply.content)
                assert (text, reply.stop_reason, reply.stop_sequence) == expected
                assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == prompt_tokens
                assert reply.usage.output_tokens > 0
