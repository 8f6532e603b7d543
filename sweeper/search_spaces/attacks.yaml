# Tuned on clean digits, are capsules harder than a CNN to fool with a white-box attack?
name: attacks
data:
  train: mnist
  score:
    - {set: pgd, epsilon: [0.025, 0.05, 0.1, 0.2, 0.3]}
    - {name: pgd-l2, set: pgd, norm: l2, epsilon: [0.5, 1, 2, 3]}
    - {set: bim, epsilon: [0.05, 0.1, 0.2]}
    - {set: fgsm, epsilon: [0.05, 0.1, 0.2]}
  score_size: 1000
objective: val/clean            # tuning on an attack would reward poor gradients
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
