# What do EM iterations, coordinate addition and the spread loss each add on smallNORB?
name: matrix-capsules
data:
  train: smallnorb
search:
  design: one_at_a_time
  trials: 5
  confirm: 3
training:
  lr: {min: 3e-4, max: 3e-2, log: true}
  epochs: 50
  batch_size: 64
  schedule: exponential
  augment: {jitter: true}
arms:
  matrix:
    model: em_capsnet
    routing_iterations: {vary: [3, 1, 2, 5]}
    coordinate_addition: {vary: [true, false]}
    loss: {vary: [spread, margin, cross_entropy]}
    variance_floor: {vary: [0.1, 0.01, 5e-4]}
