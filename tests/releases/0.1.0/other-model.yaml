summary: A smaller model
extends: llamacpp/bounded-thinking
model:
  name: Qwen3-8B
  max_context: 40960
  architecture: {attention_layers: 36, kv_heads: 8, head_size: 128, vocabulary: 151936}
  weights:
    - path: qwen3-8b/Qwen3-8B-Q4_K_M.gguf
      repo: Qwen/Qwen3-8B-GGUF
      file: Qwen3-8B-Q4_K_M.gguf
      size_bytes: 5_000_000_000
settings:
  weights: qwen3-8b/Qwen3-8B-Q4_K_M.gguf
  served_names: [qwen3-8b]
  context: 32768
  draft: 0   # it has no MTP head
