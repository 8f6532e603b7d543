# Are capsules more robust than a CNN to corruptions, USPS and an attack? Sized for two CPU cores.
name: robustness
data:
  train: mnist-sample
  canvas: 28
  shift: 2
  score:
    - corruptions
    - usps
    - {name: attack, set: pgd, epsilon: [0.05, 0.1, 0.2]}
  score_size: 400
objective: val/corruptions
search:
  sampler: qmc                  # both arms try the same stems and learning rates
  pruner: none
  trials: 4
  confirm: 3
training:
  epochs: 2
  batch_size: 64
  schedule: one_cycle
  lr: {min: 3e-3, max: 3e-2, log: true}
arms:
  capsules:
    model: capsnet
    primary_types: 4
    <<: &stem
      width: 16
      kernel_size: [3, 5]
      pooling: [stride, max, avg]
  cnn:
    model: cnn
    head: [flatten, global_max]
    <<: *stem
