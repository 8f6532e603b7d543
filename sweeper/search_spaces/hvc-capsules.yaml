# Which form of homogeneous vector capsule is better, and does each branch earn its place?
name: hvc-capsules
data:
  train: mnist
  canvas: 28
  shift: 0
search:
  trials: 5
  confirm: 5
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 50
  batch_size: 120
  schedule: exponential
  lr_decay: 0.98
  weight_averaging: 0.999
  augment: {rotation: true, shift: true, width: true, erasure: true}
arms:
  hvc:
    model: hvc
    capsule_form: {vary: [feature_map, location]}
    branches: {vary: [1, 2, 3]}
