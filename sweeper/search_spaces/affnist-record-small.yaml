# How far does search get on affNIST, from shifted MNIST alone? Sized for two CPU cores.
name: affnist-record-small
data:
  train: mnist
  score: [affnist]
search:
  sampler: tpe
  trials: 6
  pruner: none
  confirm: 5
training:
  epochs: 6
  batch_size: 64
  optimizer: adamw
  schedule: one_cycle
  lr: {min: 8e-3, max: 2.5e-2, log: true}
  weight_decay: {min: 0.02, max: 0.15, log: true}
arms:
  cnn:
    model: cnn
    <<: &shared
      depth: [6, 7]
      width: 24
      pool_after: [[2, 5], [2, 6]]
      pooling: [max, avg, blur]
      label_smoothing: {min: 0.15, max: 0.4}
  capsules:
    model: capsnet
    <<: *shared
    loss: [margin, cross_entropy]
    squash: [true, false]
    routing_iterations: [1, 3]
