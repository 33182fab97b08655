format: 1
summary: No GPU needed; readable text from SmolLM2-135M, with an n-gram drafter
notice: SmolLM2-135M thinks only when a grammar makes it. It is very small, so expect many wrong answers.
extends: demo/mtp
model: smollm2-135m
gates: [serves, parse, fire, mtp]
settings:
  weights: club-demo/smollm2-135m-2.gguf
  served_names: [smollm2-135m]
  threads: auto
  drafter: ngram
  draft: 4
