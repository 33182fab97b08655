format: 1
summary: Short thinking, with a grammar from the client or the gateway
extends: llamacpp/mtp
gates: [serves, gpu, parse, fire, mtp]
settings:
  reasoning: on
