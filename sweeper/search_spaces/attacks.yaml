# Tuned on clean digits, are capsules harder than a CNN to fool with a white-box attack?
name: attacks
data:
  train: mnist
  score:
    - {name: fgsm-0.1, set: fgsm, epsilon: 0.1}
    - {name: fgsm-0.2, set: fgsm, epsilon: 0.2}
    - {name: bim-0.1, set: bim, epsilon: 0.1}
    - {name: bim-0.2, set: bim, epsilon: 0.2}
  score_size: 2000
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
