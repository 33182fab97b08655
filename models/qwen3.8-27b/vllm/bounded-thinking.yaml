format: 1
summary: Short thinking, with a grammar from the client or the gateway
extends: vllm/bounded-thinking
model: qwen3.8-27b
settings:
  weights: qwen3.8-27b-autoround-int4
  served_names: [qwen3.8-27b]
  temperature: 1.0  # Qwen's advice for this model when it thinks
