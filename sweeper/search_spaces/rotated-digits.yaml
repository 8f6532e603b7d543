# Trained on upright digits, which head keeps more of its accuracy as they turn?
name: rotated-digits
data:
  train: mnist
  score:
    - {name: rotated-0-30, set: rotated, max_degrees: 30}
    - {name: rotated-30-60, set: rotated, min_degrees: 30, max_degrees: 60}
    - {name: rotated-60-180, set: rotated, min_degrees: 60}
objective: val/rotated-30-60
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
