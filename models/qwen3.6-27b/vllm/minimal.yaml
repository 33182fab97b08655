format: 1
summary: The fewest moving parts; try it when others fail
extends: vllm/tools-text
gates: [serves, gpu, recall]
settings:
  context: 32768
  draft: 0
  async_scheduling: auto
  prefix_caching: on
