# The original CapsNet, with its decoder, on MNIST. It is sized for two CPU cores.
name: sabour-mnist
data:
  train: mnist
  canvas: 28
  shift: 2
  score: []
search:
  sampler: grid
  confirm: 0
resources:
  cpu: 2
training:
  epochs: 18
  batch_size: 128
  schedule: one_cycle
  lr: 4e-3
arms:
  capsules:
    model: sabour_capsnet
