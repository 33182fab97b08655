format: 1
summary: Added from @HOME@/data/club/models/tiny/tiny.gguf
engine: llamacpp
gates: [serves, gpu, parse, fire]
model:
  name: tiny
settings:
  image: ghcr.io/ggml-org/llama.cpp:server-cuda-b10236
  weights: @HOME@/data/club/models/tiny/tiny.gguf
  served_names: [tiny]
  reasoning: true
  cpu_image: club-demo-engine:b9222
  context: 8192
