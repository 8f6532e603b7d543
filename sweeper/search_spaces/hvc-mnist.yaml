# HVC at its full width, on MNIST with its authors' augmentation. It is sized for two CPU cores.
name: hvc-mnist
data:
  train: mnist
  canvas: 28
  shift: 0
  score: []
search:
  sampler: grid
  confirm: 0
resources:
  cpu: 2
training:
  epochs: 10
  batch_size: 120
  optimizer: adamw
  schedule: one_cycle
  lr: 1e-2
  weight_decay: 0.03
  label_smoothing: 0.1
  augment: {rotation: true, shift: true, width: true, erasure: true}
arms:
  hvc:
    model: hvc
