# Trained on overlapping pairs, does routing help? One stem under three heads of equal size, for two CPU cores.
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
  optimizer: adamw
  schedule: one_cycle
  lr: [3e-3, 1e-2, 3e-2]
  weight_decay: 0.03
arms:
  capsules:
    model: capsnet
    <<: &stem {depth: 7, width: 32, pool_after: {value: [3]}, residual: true}
    # Few primary capsules have large votes, so that routing moves their couplings.
    primary_types: 2
    primary_dim: 16
    primary_kernel_size: 3
    primary_stride: 3
    transforms: unshared
    routing: {vary: [uniform, dynamic]}
  cnn:
    model: cnn
    <<: *stem
    dense: {value: [860]}
    loss: binary_cross_entropy
