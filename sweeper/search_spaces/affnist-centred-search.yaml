# Trained on centred digits with no augmentation, how far do geometric priors get on affNIST? Sized
# for two CPU cores.
name: affnist-centred-search
data:
  train: mnist
  shift: 0
  score: [affnist]
search:
  sampler: qmc
  pruner: none
  trials: 6
  confirm: 5
training:
  epochs: 6
  batch_size: 64
  optimizer: adamw
  schedule: one_cycle
  lr: {min: 5e-3, max: 2e-2, log: true}
  weight_decay: 0.03
  label_smoothing: {min: 0.05, max: 0.25}
arms:
  cnn:
    model: cnn
    depth: 7
    first_stride: 1
    pool_after: {value: [2, 4]}
    priors:
      normalise: moments
      size: 28
      width_exponent: {min: 0.4, max: 0.9}
      poses: 5
      degrees: {min: 12, max: 24}
