# The winning family of `multimnist-small`, made larger and trained for longer. It is sized for two CPU cores.
name: multimnist-best
data:
  train: multimnist
  canvas: 36
  score: []
search:
  sampler: grid
  confirm: 0
resources:
  cpu: 2
training:
  epochs: 26
  batch_size: 128
  optimizer: adamw
  schedule: one_cycle
  lr: 1e-2
  weight_decay: 0.03
arms:
  cnn:
    model: cnn
    depth: 9
    width: 48
    pool_after: {value: [3]}
    residual: true
    dense: {value: [860]}
    loss: binary_cross_entropy
