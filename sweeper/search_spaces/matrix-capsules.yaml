# What do EM iterations, coordinate addition and the spread loss each add on smallNORB?
name: matrix-capsules
data:
  train: smallnorb
search:
  sampler: ablation
  repeats: 3
training:
  epochs: 50
  batch_size: 64
  lr: 3e-3
  schedule: exponential
  augment: {jitter: true}
arms:
  matrix:
    model: em_capsnet
    routing_iterations: [3, 1, 2, 5]
    coordinate_addition: [true, false]
    loss: [spread, margin, cross_entropy]
    variance_floor: [0.1, 0.01, 5e-4]
