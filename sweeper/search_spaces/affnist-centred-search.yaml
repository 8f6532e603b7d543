# Trained on centred digits with no augmentation, how far do geometric priors get on affNIST?
name: affnist-centred-search
data:
  train: mnist
  shift: 0
  score: [affnist]
search:
  sampler: qmc                  # both arms try the same priors and training options
  pruner: none
  trials: 8
  confirm: 5
training:
  epochs: 6
  batch_size: 64
  optimizer: adamw
  schedule: one_cycle
  lr: {min: 3e-3, max: 3e-2, log: true}
  weight_decay: 0.03
  label_smoothing: {min: 0.05, max: 0.25}
arms:
  cnn:
    model: cnn
    <<: &shared
      depth: 7
      width: 24
      first_stride: 1
      pool_after: {value: [2, 4]}
      priors:
        normalise: moments
        size: 28
        width_exponent: {min: 0.4, max: 1}
        poses: 5
        degrees: {min: 10, max: 26}
  capsules:
    model: capsnet
    routing: uniform
    <<: *shared
