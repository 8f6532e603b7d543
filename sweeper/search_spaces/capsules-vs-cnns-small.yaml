# Are capsules more robust than a CNN with the same stem, ranges and budget? `capsules-vs-cnns`,
# sized for about two hours on two CPU cores.
name: capsules-vs-cnns-small
data:
  train: mnist
  score: [affnist, multimnist]
objective: [val/affnist, val/clean]
search:
  trials: 16
  searches: 6
  confirm: 3
  margin: 0.005
  max_searches: 7
  max_confirm: 4
training:
  epochs: 2
  batch_size: 64
  schedule: one_cycle
  lr: {min: 4e-3, max: 8e-2, log: true}
  label_smoothing: [0, 0.15]
arms:
  capsules:
    model: capsnet
    <<: &shared
      kernel_size: [3, 5, 7]
      pooling: [stride, max, avg]
      loss: [margin, cross_entropy]
    routing_iterations: [1, 3, 5]
    primary_dim: [4, 8, 16]
    class_dim: [8, 16, 32]
  cnn:
    model: cnn
    <<: *shared
    head: [global_avg, global_max]
    dense: [[], [128]]
    dropout: [0, 0.1]
