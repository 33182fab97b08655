format: 1
summary: Long documents, thinking off by default
engine: vllm
gates: [serves, gpu, mtp, recall]
settings:
  image: vllm/vllm-openai:v0.35.0
  weights: qwen3.6-27b-autoround-int4
  served_names: [qwen3.6-27b, qwen3.6-27b-autoround]
  dtype: float16
  context: 98304
  kv_cache: turboquant_3bit_nc
  batch: 4128  # one block of the TQ3 cache: vLLM takes no less
  draft: 3
  # TurboQuant with MTP writes garbage under full CUDA graphs, and reads past the sequence under async scheduling.
  cudagraph_mode: piecewise
  async_scheduling: off
  prefix_caching: off  # beside MTP it can corrupt replies
  reasoning: off
  reasoning_parser: qwen3
  tool_parser: qwen3_coder
  boot_timeout: 900
