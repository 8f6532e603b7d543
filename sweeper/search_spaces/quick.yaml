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
  lr: {min: 5e-3, max: 2e-2, log: true}
arms:
  capsules:
    model: capsnet
    kernel_size: [3, 5]
    pooling: [stride, max, avg]
    routing_iterations: {min: 1, max: 3}
    primary_dim: [4, 8]
    class_dim: [8, 16]
  cnn:
    model: cnn
    kernel_size: [3, 5]
    pooling: [stride, max, avg]
    head: [global_avg, global_max]
