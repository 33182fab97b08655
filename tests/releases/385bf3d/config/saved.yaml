# Written by `--save`. It outranks config.yaml. Delete a line to undo it.
format: 1
variants:
  my/own:
    batch: '1024'
    env:
      HTTPS_PROXY: http://me:example-password@proxy.example:3128
