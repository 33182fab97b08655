format: 1
summary: Short thinking, held to a grammar that the client sends
extends: vllm/long-text
gates: [serves, gpu, parse, fire, mtp, recall]
settings:
  reasoning: on
  enable_in_reasoning: on
