format: 1
summary: A model that club downloads
engine: llamacpp
gates: [serves]
model:
  name: tiny
  weights:
    - {path: tiny/tiny.gguf, repo: example/tiny, file: tiny.gguf}
settings:
  image: club-demo-engine:b9222
  weights: tiny/tiny.gguf
  served_names: [own]
  chat_template: ../../chat.jinja
  gpu: none
  threads: 1
  context: 2048
