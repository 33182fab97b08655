format: 1
summary: The same on four cards, four requests at once
extends: vllm/dual
settings:
  port: 8015
  cards: 4
  slots: 4
