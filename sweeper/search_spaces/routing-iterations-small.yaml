# Do more routing iterations help, where capsules route and where they don't? With a small stem.
name: routing-iterations-small
data:
  train: mnist
  score: [affnist]
search:
  trials: 6
  confirm: 10
  seed: 1
training:
  lr: [1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1]
  epochs: 2
  batch_size: 128
  schedule: one_cycle
arms:
  capsules:
    model: capsnet
    transforms: unshared
    primary_dim: 16
    primary_kernel_size: 5
    primary_stride: 5
    routing_iterations: {vary: [1, 3, 5, 10]}
    # That makes 128 primary capsules, or 4. Only a few have votes large enough to move couplings.
    primary_types: {vary: [32, 1]}
