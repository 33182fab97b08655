format: 1
summary: Full context and images on two cards
extends: vllm/tools-text
gates: [serves, gpu, mtp, recall, tools, vision]
settings:
  port: 8010
  cards: 2
  context: 262144
  slots: 2
  batch: 8192
  long_prefill_threshold: 2048
  vision: on
