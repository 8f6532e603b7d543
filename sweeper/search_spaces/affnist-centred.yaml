# The winner of `affnist-centred-search`, trained once more. It takes minutes on two CPU cores.
name: affnist-centred
data:
  train: mnist
  shift: 0
  score: [affnist]
search:
  sampler: grid
  confirm: 0
resources:
  cpu: 2
training:
  epochs: 6
  batch_size: 64
  optimizer: adamw
  schedule: one_cycle
  lr: 1e-2
  weight_decay: 0.03
  label_smoothing: 0.15
  augment: {corruption: gaussian-blur, severity: 0.8}
arms:
  cnn:
    model: cnn
    depth: 7
    first_stride: 1
    pool_after: {value: [2, 4]}
    priors: {normalise: moments, size: 28, width_exponent: 0.6, poses: 5, degrees: 19}
