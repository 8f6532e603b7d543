# Does the ranking on transformed and overlapping digits hold for garments?
name: fashion-mnist
data:
  train: fashion-mnist
  score: [affnist, multimnist]
objective: val/affnist
training:
  schedule: one_cycle
  lr: {min: 1e-3, max: 2e-2, log: true}
arms:
  capsules:
    model: capsnet
    width: [16, 32]
    kernel_size: [3, 5]
    pooling: [stride, max, avg]
    routing_iterations: {min: 1, max: 3}
  cnn:
    model: cnn
    width: [16, 32]
    kernel_size: [3, 5]
    pooling: [stride, max, avg]
    head: [flatten, global_avg, global_max]
