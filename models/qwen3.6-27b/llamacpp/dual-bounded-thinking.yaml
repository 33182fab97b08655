format: 1
summary: Short thinking and the full context on two cards
extends: llamacpp/dual
gates: [serves, gpu, parse, fire, mtp]
settings:
  reasoning: on
