# The winner of `affnist-record-small`, trained once more. It takes a few minutes on two CPU cores.
name: affnist-best
data:
  train: mnist
  score: [affnist]
search:
  sampler: grid
  seed: 1
resources:
  cpu: 2
training:
  epochs: 6
  batch_size: 64
  optimizer: adamw
  schedule: one_cycle
  lr: 0.01059702036271067
  weight_decay: 0.023281985443466397
arms:
  cnn:
    model: cnn
    depth: 6
    width: 24
    pool_after: {value: [2, 6]}
    label_smoothing: 0.1567307523688846
