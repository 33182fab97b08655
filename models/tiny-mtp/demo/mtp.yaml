format: 1
summary: No GPU needed; a real MTP head on a tiny model whose text is noise
notice: This model has random weights, so its text is noise. The engine, the grammar and MTP are real.
engine: llamacpp
gates: [serves, parse, fire, mtp, budget]
settings:
  image: club-demo-engine:b9222
  weights: club-demo/tiny-mtp-1.gguf
  served_names: [tiny-mtp]
  gpu: none
  threads: 1  # more would only wait for each other
  context: 4096
  draft: 2
  boot_timeout: 120
