# Trained on overlapping pairs, does routing help? One stem under three heads, for two CPU cores.
name: multimnist-small
data:
  train: multimnist
  canvas: 36
  score: []
search:
  sampler: grid
  confirm: 3
training:
  epochs: 3
  batch_size: 64
  schedule: one_cycle
  lr: [3e-3, 1e-2, 3e-2]
arms:
  routed:
    model: capsnet
    width: 24
    transforms: unshared
  unrouted:
    model: capsnet
    width: 24
    transforms: unshared
    routing: uniform
  cnn:
    model: cnn
    width: 24
    head: flatten
    dense: 210
    loss: binary_cross_entropy
