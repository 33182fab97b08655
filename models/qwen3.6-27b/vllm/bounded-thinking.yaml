format: 1
summary: Short thinking, with a grammar from the client or the gateway
extends: vllm/long-text
gates: [serves, gpu, parse, fire, mtp, recall]
settings:
  reasoning: on
  enable_in_reasoning: on
