"""Real chat templates, and for each a tiny model whose vocabulary has that template's tags."""

import re
from dataclasses import replace
from importlib.metadata import distribution

from club.engines.think_format import TAG
from club.pull.demo.tiny_mtp import byte_vocabulary, write_tiny_model

# Model-labelled, from each template's text and trl's notes on it. A name stands for its later revisions (_v2...) too.
TRL_THINKERS = {
    *("deepseek_r1_distill", "deepseekv3", "deepseekv3_v5", "deepseekv3_v6", "deepseekv4_1_flash"),
    *("deepseekv4_1_flash_1017", "diffusion_gemma", "gemma4", "glm4_7", "glm4moe", "glm5", "glm5_1", "glm5_2"),
    *("glm5_3", "glm5_3_flash", "gptoss", "inkling", "laguna", "lfm2_2_5_v3", "mistral_large_4", "mistral_medium_3_5"),
    *("muse_glimmer", "muse_spark", "nemotron_3_5_lightning", "nemotron_3_nano", "nemotron_3_super"),
    *("nemotron_3_ultra", "olmo3_think", "phi4_mini_reasoning", "qwen3", "qwen3_5_nothink", "qwen3_5_think"),
    *("qwen3_6", "qwen3_8", "qwen3_thinking_2507"),
}
_TRL_EXCEPTIONS = {"deepseekv3_v3", "deepseekv3_v4"}  # DeepSeek-V3, where the first two are R1's
LLAMACPP_THINKERS = re.compile(
    "Apertus|Apriel|Bielik|Seed-OSS|Cohere2MoE|command-r7b|GLM|SmolLM3|K2-Horizon|K2-Thinking|Kimi-K3|LFM2.5-8B|LFM3"
    "|MiMo-VL|MiniMax-M[123]|Nemotron|QwQ|Qwen3-0.6B|Qwen3.5|Reka|Spark|StepFun|(?i:deepseek)|gemma-4-|granite-3.3|ling-3"
    "|rwkv|thinking|Reasoning|muse|gpt-oss|MiniCPM5|Laguna|Hy3|Solar"
)
# These templates say nothing certain, or serve other models too. Only the model's own reply shows that it thinks.
SHOWN_BY_THE_MODEL = {
    *("deepseek_r1_distill_v2", "deepseekv3_v2", "phi4_mini_reasoning", "LFM2.5-8B-A1B", "MiMo-VL", "MiniMax-M1"),
}
_SPELLED_OUT = re.compile("olmo3|phi4|granite|rwkv")  # their tokenizers have no token for <think>
_CONTROL = re.compile(r"<[|\uff5c].*|.*[|\uff5c]>|\[.*")


def trl_templates():
    folder = distribution("trl").locate_file("trl/chat_templates")
    return {path.stem: path for path in sorted(folder.glob("*.jinja")) if not path.stem.endswith("_training")}


def is_trl_thinker(name):
    return name in TRL_THINKERS or (re.sub(r"_v\d+$", "", name) in TRL_THINKERS and name not in _TRL_EXCEPTIONS)


def tokens_of(name, template):
    """The tags that the model's tokenizer would have a token for. The tokenizers themselves are not at hand."""
    tags = {tag for tag in TAG.findall(template) if not re.search(r"""['"{}\\]""", tag)}
    tags |= {f"{tag[:-3]}:opensource>" for tag in re.findall(r"</?\w+\{\}>", template)}
    if "<|calls|>" in tags:  # without this one, llama.cpp takes Solar's <|end|> for the end of the reply
        tags.add("<|flush|>")
    usual = {"<think>", "</think>"}
    if name in SHOWN_BY_THE_MODEL:
        tags |= usual
    return tags - usual - {"<response>", "</response>"} if _SPELLED_OUT.search(name) else tags


def write_model_for(path, name, template):
    """With random weights, which never write a tag by themselves. Returns its pieces, by id."""
    base = byte_vocabulary()
    tags = sorted(tokens_of(name, template))
    habit = ["<think>"] if name in SHOWN_BY_THE_MODEL else []
    control = base.specials | {tag for tag in tags if _CONTROL.fullmatch(tag)}
    pieces = list(dict.fromkeys([*base.pieces[: 257 + len(base.specials)], *tags, *habit]))
    visible = [tag for tag in tags if tag not in control]
    vocabulary = replace(base, pieces=pieces, specials=control, tags=visible, chat_template=template)
    write_tiny_model(path, mtp_head=False, vocabulary=vocabulary)
    return pieces
