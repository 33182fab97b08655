format: 1
summary: Thinking cut at 1,000 tokens for every client; takes no grammar
extends: llamacpp/mtp
gates: [serves, gpu, mtp, budget]
settings:
  reasoning: on
  reasoning_budget: 1000
