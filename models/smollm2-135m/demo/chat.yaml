format: 1
summary: No GPU needed; readable text from SmolLM2-135M, with an n-gram drafter
notice: SmolLM2-135M was not trained to think, so expect the right shape rather than right answers.
extends: demo/mtp
model: smollm2-135m
settings:
  weights: club-demo/smollm2-135m-1.gguf
  served_names: [smollm2-135m]
  threads: auto
  drafter: ngram
  draft: 4
