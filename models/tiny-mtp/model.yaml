format: 1
name: tiny-mtp
max_context: 8192
weights:
  - path: club-demo/tiny-mtp-1.gguf
    recipe: tiny-mtp
