format: 1
name: SmolLM2-135M
max_context: 8192
weights:
  - path: club-demo/smollm2-135m-2.gguf
    recipe: smollm2
    repo: HuggingFaceTB/SmolLM2-135M-Instruct
