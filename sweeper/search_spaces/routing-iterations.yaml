# Do more routing iterations, or larger capsules, help? Sized for GPUs.
name: routing-iterations
data:
  train: mnist
search:
  trials: 5
  confirm: 3
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 50
  schedule: exponential
arms:
  capsules:
    model: sabour_capsnet
    routing_iterations: {vary: [1, 2, 3, 4, 5]}
    class_dim: {vary: [8, 16, 32]}
    # The fewer the primary capsules, the larger their votes, and the further couplings move.
    primary_types: {vary: [32, 1]}
