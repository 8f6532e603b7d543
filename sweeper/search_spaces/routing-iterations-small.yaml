# Do more routing iterations, or larger capsules, help? Sized for two CPU cores.
name: routing-iterations-small
data:
  train: mnist
  score: [affnist]
search:
  sampler: grid
  repeats: 3
training:
  epochs: 1
  batch_size: 64
  schedule: one_cycle
  lr: 2e-2
arms:
  capsules:
    model: capsnet
    transforms: unshared
    routing_iterations: {min: 1, max: 5}
    class_dim: [8, 16, 32]
