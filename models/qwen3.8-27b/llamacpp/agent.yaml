format: 1
summary: Coding agents on one card, with short thinking and fast turns
extends: llamacpp/agent
model: qwen3.8-27b
settings:
  weights: qwen3.8-27b-gguf/unsloth-iq4xs/Qwen3.8-27B-UD-IQ4_XS.gguf
  served_names: [qwen3.8-27b]
  temperature: 1.0  # Qwen's advice for this model when it thinks
