# Trained on overlapping pairs, does routing help, or any other part of a CapsNet? One small stem under each head.
name: multimnist-small
data:
  train: multimnist
  canvas: 36
  score: []
search:
  design: one_at_a_time
  trials: 6
  confirm: 8
  seed: 1
training:
  epochs: 3
  batch_size: 64
  optimizer: adamw
  schedule: one_cycle
  lr: [1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1]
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
    routing: {vary: [dynamic, uniform]}
    transforms: {vary: [unshared, shared]}
    squash: {vary: [true, false]}
    reconstruction: {vary: [none, conditional]}
  cnn:
    model: cnn
    <<: *stem
    dense: {value: [860]}
    loss: binary_cross_entropy
