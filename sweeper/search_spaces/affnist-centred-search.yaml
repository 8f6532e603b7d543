# Trained on centred digits with no geometric augmentation, how far do priors get on affNIST? Sized
# for two CPU cores.
name: affnist-centred-search
data:
  train: mnist
  shift: 0
  score: [affnist]
search:
  sampler: qmc
  pruner: none
  trials: 7
  confirm: 5
  start_from:
    - arm: cnn
      priors: &priors {width_exponent: 0.6, degrees: 19}
      training: &training
        epochs: 6
        lr: 1e-2
        label_smoothing: 0.15
        augment: {corruption: gaussian-blur, severity: 0.8, erasure: false}
    - arm: cnn
      priors: *priors
      training:
        <<: *training
        epochs: 9
        augment: {corruption: gaussian-blur, severity: 0.8, erasure: true}
training:
  epochs: [6, 9]
  batch_size: 64
  optimizer: adamw
  schedule: one_cycle
  lr: {min: 5e-3, max: 2e-2, log: true}
  weight_decay: 0.03
  label_smoothing: {min: 0.05, max: 0.25}
  augment: {corruption: [none, gaussian-blur], severity: {min: 0, max: 3}, erasure: [false, true]}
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
