format: 1
summary: A variant with its own template
extends: demo/mtp
template: own.yaml.j2
settings:
  served_names: [own]
