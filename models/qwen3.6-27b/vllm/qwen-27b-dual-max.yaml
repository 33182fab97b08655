format: 1
summary: FP8 weights on two cards, for the best quality
extends: vllm/dual
settings:
  port: 8013
  weights: qwen3.6-27b-fp8
  served_names: [qwen3.6-27b, qwen3.6-27b-fp8]
  dtype: bfloat16
