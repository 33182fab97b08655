format: 1
summary: Image input, with a long context on one card
extends: llamacpp/mtp
gates: [serves, gpu, mtp, vision]
settings:
  context: 150000
  batch: 1024
  micro_batch: 1024  # an image's tokens must fit in one
  vision: on
  projector: qwen3.6-27b-gguf/mmproj-F16.gguf
  image_min_tokens: 1024
  image_max_tokens: 1024
