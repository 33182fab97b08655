format: 1
summary: Longer documents, slower without MTP
extends: vllm/long-text
gates: [serves, gpu, recall]
settings:
  port: 8021
  context: 131072
  draft: 0
  cudagraph_mode: auto
  async_scheduling: auto
