# What does each part of the HVC training recipe add, and does a plain CNN gain as much?
name: augmentation
data:
  train: mnist
  canvas: 28
  shift: 0
search:
  design: one_at_a_time
  trials: 5
  confirm: 3
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 50
  batch_size: 120
  schedule: exponential
  lr_decay: 0.98
  weight_averaging: {vary: [0.999, none]}
  augment:
    rotation: {vary: [true, false]}
    shift: {vary: [true, false]}
    width: {vary: [true, false]}
    erasure: {vary: [true, false]}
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
