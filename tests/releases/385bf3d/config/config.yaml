format: 1
settings:
  port: @PORT@
