# Which form of homogeneous vector capsule is better, and does each branch earn its place?
name: hvc-capsules
data:
  train: mnist
  canvas: 28
  shift: 0
search:
  sampler: grid
  repeats: 5
training:
  epochs: 50
  batch_size: 120
  schedule: exponential
  lr_decay: 0.98
  weight_averaging: 0.999
  augment: {rotation: true, shift: true, width: true, erasure: true}
arms:
  hvc:
    model: hvc
    capsule_form: [feature_map, location]
    branches: [1, 2, 3]
