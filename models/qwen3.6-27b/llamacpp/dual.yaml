format: 1
summary: The full context on two cards, with a finer cache
extends: llamacpp/mtp
settings:
  cards: 2
  context: 262144
  kv_cache: q8_0
