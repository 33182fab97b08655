format: 1
summary: The longest context on one card; thinking off by default
engine: llamacpp
gates: [serves, gpu, mtp]
settings:
  image: ghcr.io/ggml-org/llama.cpp:server-cuda-b12679
  weights: qwen3.6-27b-gguf/unsloth-mtp-q4km/Qwen3.6-27B-Q4_K_M.gguf
  served_names: [qwen3.6-27b]
  context: 200000
  kv_cache: q4_0
  batch: 4096
  micro_batch: 512
  draft: 2
  reasoning: off
