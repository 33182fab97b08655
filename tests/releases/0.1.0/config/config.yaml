format: 1
settings:
  port: @PORT@
variants:
  my/own:
    context: 2048
