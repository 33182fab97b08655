format: 1
summary: Short thinking, with a grammar from the client or the gateway
extends: llamacpp/bounded-thinking
model: qwen3.8-27b
settings:
  weights: qwen3.8-27b-gguf/unsloth-iq4xs/Qwen3.8-27B-UD-IQ4_XS.gguf
  served_names: [qwen3.8-27b]
  temperature: 1.0  # Qwen's advice for this model when it thinks
