# Are capsules more robust than a CNN with the same stem, ranges and budget? Sized for GPUs.
name: capsules-vs-cnns
data:
  train: mnist
  score: [affnist, multimnist]
objective: val/affnist
search:
  trials: 60
  confirm: 5
training:
  epochs: 20
  schedule: one_cycle
  lr: {min: 3e-4, max: 3e-2, log: true}
arms:
  capsules:
    model: capsnet
    kernel_size: [3, 5, 7, 9]
    pooling: [none, stride, max, avg]
    depth: {min: 3, max: 8}
    width: [16, 32, 64, 128]
    routing_iterations: {min: 1, max: 5}
    primary_dim: [4, 8, 16]
    class_dim: [8, 16, 32]
    transforms: [shared, unshared]
  cnn:
    model: cnn
    kernel_size: [3, 5, 7, 9]
    pooling: [none, stride, max, avg]
    depth: {min: 3, max: 8}
    width: [16, 32, 64, 128]
    head: [flatten, global_avg, global_max]
    dropout: [0, 0.25, 0.5]
