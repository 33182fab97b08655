format: 1
summary: Long documents with images
extends: vllm/long-text
gates: [serves, gpu, mtp, recall, vision]
settings:
  context: 65536
  vision: on
