format: 1
summary: Short thinking and the full context on two cards
extends: vllm/dual
gates: [serves, gpu, parse, fire, mtp, recall, tools, vision]
settings:
  reasoning: on
  enable_in_reasoning: on
