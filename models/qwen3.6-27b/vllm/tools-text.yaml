format: 1
summary: Tool calls, on the well-tried fp8 cache
extends: vllm/long-text
gates: [serves, gpu, mtp, recall, tools]
settings:
  context: 49152
  kv_cache: fp8_e4m3
  batch: 2048
  cudagraph_mode: auto
