# How far does search get on affNIST, from shifted MNIST alone? Sized for one GPU.
name: affnist-record
data:
  train: mnist
  score: [affnist]
search:
  trials: 10
  pruner: none
  confirm: 5
resources:
  gpu: 0.125
training:
  epochs: 6
  optimizer: adamw
  schedule: one_cycle
  lr: {min: 4e-3, max: 3e-2, log: true}
  weight_decay: {min: 0.003, max: 0.1, log: true}
arms:
  cnn:
    model: cnn
    <<: &shared
      depth: [5, 6]
      width: 48
      first_stride: 1
      pool_after: [[2, 4], [2, 5], [1, 4]]
      pooling: [max, blur]
      label_smoothing: {min: 0.15, max: 0.5}
    dropout: [0.0, 0.3]
  capsules:
    model: capsnet
    <<: *shared
    loss: cross_entropy
    squash: [true, false]
    routing_iterations: [1, 3]
