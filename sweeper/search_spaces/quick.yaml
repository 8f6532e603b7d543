# Are capsules more robust than a CNN, and does sharing their vote transforms matter?
# A first sweep, sized for two CPU cores. It needs no download.
name: quick
data:
  train: mnist-sample
  score: [affnist, multimnist]
objective: val/affnist
search:
  trials: 3
training:
  epochs: 3
  batch_size: 64
  schedule: one_cycle
  lr: {min: 3e-3, max: 5e-2, log: true}
arms:
  capsules:
    model: capsnet
    routing_iterations: 2
    primary_dim: 4
    transforms: {vary: [shared, unshared]}
  cnn:
    model: cnn
