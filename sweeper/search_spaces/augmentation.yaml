# What does each part of the HVC training recipe add, and does a plain CNN gain as much?
name: augmentation
data:
  train: mnist
  canvas: 28
  shift: 0
search:
  sampler: ablation
  repeats: 3
training:
  epochs: 50
  batch_size: 120
  schedule: exponential
  lr_decay: 0.98
  weight_averaging: [0.999, none]
  augment:
    rotation: [true, false]
    shift: [true, false]
    width: [true, false]
    erasure: [true, false]
arms:
  hvc:
    model: hvc
  cnn:
    model: cnn
    depth: 9
    width: 32
    first_kernel_size: 3
    first_stride: 1
    pooling: none
    pool_after: {value: [2, 4, 6]}
    growth: 1.8
    padding: none
    head: flatten
