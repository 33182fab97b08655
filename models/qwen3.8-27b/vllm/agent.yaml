format: 1
summary: Coding agents on two cards, with short thinking and fast turns
extends: vllm/agent
model: qwen3.8-27b
settings:
  weights: qwen3.8-27b-autoround-int4
  served_names: [qwen3.8-27b]
  temperature: 1.0  # Qwen's advice for this model when it thinks
