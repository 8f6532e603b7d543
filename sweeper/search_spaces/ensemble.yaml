# How much does a vote of many runs gain, and which digits fool them all? See `sweeper ensemble`.
name: ensemble
data:
  train: mnist
  canvas: 28
  shift: 0
search:
  sampler: grid
  repeats: 8
  keep: all
training:
  epochs: 20
  schedule: one_cycle
  lr: 1e-2
  augment: {rotation: true, shift: true, width: true, erasure: true}
arms:
  capsules: {model: capsnet, width: 32, first_stride: 1}
  cnn: {model: cnn, width: 32, first_stride: 1}
