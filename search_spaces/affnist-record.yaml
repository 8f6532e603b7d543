# How far does search get on affNIST, from shifted MNIST alone? Sized for GPUs.
name: affnist-record
data:
  train: mnist
  score: [affnist]
search:
  trials: 100
  confirm: 5
resources:
  gpu: 0.25
training:
  epochs: 30
  optimizer: adamw
  schedule: one_cycle
  lr: {min: 3e-3, max: 3e-2, log: true}
  weight_decay: {min: 0.01, max: 0.3, log: true}
  weight_averaging: [none, 0.999]
arms:
  cnn:
    model: cnn
    <<: &shared
      depth: {min: 5, max: 10}
      width: [24, 48, 96]
      first_stride: [1, 2]
      pool_after: [[2], [2, 4], [2, 5], [3, 6]]
      pooling: [max, avg, blur]
      residual: [false, true]
      label_smoothing: {min: 0.0, max: 0.5}
    head: [global_max, global_avg]
    dropout: [0.0, 0.3]
  capsules:
    model: capsnet
    <<: *shared
    loss: [margin, cross_entropy]
    squash: [true, false]
    routing_iterations: [1, 3]
