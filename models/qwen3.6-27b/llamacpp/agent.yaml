format: 1
summary: Coding agents on one card, with short thinking and fast turns
extends: llamacpp/bounded-thinking
gates: [serves, gpu, parse, fire, mtp, cache, tools]
