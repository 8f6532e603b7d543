# Is any difference detectable between the three ways to merge HVC's branches? Sized for GPUs.
name: hvc-merge
data:
  train: mnist
  canvas: 28
  shift: 0
search:
  trials: 5
  confirm: 32
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 300
  batch_size: 120
  schedule: exponential
  lr_decay: 0.98
  weight_averaging: 0.999
  augment: {rotation: true, shift: true, width: true, erasure: true}
arms:
  hvc:
    model: hvc
    merge: {vary: [fixed, learned_random, learned_ones]}
