# Tuned on clean digits, which head stands up better to noise, blur and clutter?
name: mnist-c
data:
  train: mnist
  canvas: 28
  shift: 0
  score:
    - mnist-c
    - {name: fog, set: mnist-c, corruption: fog}
    - {name: impulse-noise, set: mnist-c, corruption: impulse_noise}
    - {name: translate, set: mnist-c, corruption: translate}
objective: val/clean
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
