# Are capsules more robust than a CNN, and how much does the CNN owe to pooling over positions?
# A first sweep, sized for two CPU cores. It needs no download.
name: quick
data:
  train: mnist-sample
  score: [affnist, multimnist]
objective: val/affnist
search:
  trials: 4
training:
  epochs: 3
  batch_size: 64
  schedule: one_cycle
  lr: [1e-3, 1e-2, 1e-1, 1]
arms:
  capsules:
    model: capsnet
    routing_iterations: 2
    primary_dim: 4
  cnn:
    model: cnn
    head: {vary: [global_avg, flatten]}
