# Trained on overlapping pairs, does routing help? The published line-up, sized for GPUs.
name: multimnist
data:
  train: multimnist
  canvas: 36
  score: []
search:
  sampler: grid
  confirm: 5
training:
  epochs: 120
  schedule: exponential
  lr_decay: 0.98
  lr: [3e-4, 1e-3]
arms:
  routed:
    model: sabour_capsnet
  unrouted:
    model: sabour_capsnet
    routing: uniform
  cnn:
    model: convnet_fc_lk
    loss: binary_cross_entropy
