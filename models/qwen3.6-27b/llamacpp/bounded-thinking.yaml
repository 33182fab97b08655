format: 1
summary: Short thinking, held to a grammar that the client sends
extends: llamacpp/mtp
gates: [serves, gpu, parse, fire, mtp]
settings:
  reasoning: on
