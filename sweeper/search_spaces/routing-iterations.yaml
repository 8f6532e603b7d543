# Do more routing iterations, or larger capsules, help? Sized for GPUs.
name: routing-iterations
data:
  train: mnist
search:
  sampler: grid
  repeats: 3
training:
  epochs: 50
  schedule: exponential
arms:
  capsules:
    model: sabour_capsnet
    routing_iterations: {min: 1, max: 5}
    class_dim: [8, 16, 32]
