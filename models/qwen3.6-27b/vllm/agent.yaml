format: 1
summary: Coding agents on two cards, with short thinking and fast turns
extends: vllm/dual
gates: [serves, gpu, parse, fire, recall, cache, tools, vision]
settings:
  draft: 0  # MTP beside prefix caching has corrupted replies
  async_scheduling: auto
  prefix_caching: on
  reasoning: on
  enable_in_reasoning: on
