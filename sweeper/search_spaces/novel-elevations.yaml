# Tuned on familiar views alone, do matrix capsules lose less than a CNN at unseen elevations?
name: novel-elevations
data:
  train: {set: smallnorb, viewpoints: elevations}
  score: [novel-elevations]
objective: val/clean
training:
  epochs: 60
  batch_size: 64
  schedule: one_cycle
  lr: {min: 1e-3, max: 3e-2, log: true}
  augment: {jitter: true}
arms:
  matrix:
    model: em_capsnet_small
    norm: batch                 # as the CNN has
    transform_init: identity
    width: [16, 32, 64]
    kernel_size: [3, 5]
    routing_iterations: {min: 1, max: 3}
  cnn:
    model: cnn
    width: [16, 32, 64]
    kernel_size: [3, 5]
    head: [flatten, global_avg, global_max]
