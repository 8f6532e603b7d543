# For each parameter spent, does self-attention routing beat dynamic routing, or no capsules?
name: efficient-capsnet
data:
  train: mnist
objective: [val/affnist, cost/inference_params]
search:
  trials: 30
training:
  schedule: one_cycle
  lr: {min: 1e-3, max: 2e-2, log: true}
arms:
  attention:
    model: efficient_capsnet
    width: [8, 16, 32]
    kernel_size: [3, 5]
    primary_dim: [4, 8]
    strided_layers: [1, 2]
    reconstruction: none
  dynamic:
    model: capsnet
    width: [8, 16, 32]
    kernel_size: [3, 5]
    primary_dim: [4, 8]
    primary_kernel_size: none
    routing_iterations: {min: 2, max: 3}
  cnn:
    model: cnn
    width: [8, 16, 32]
    kernel_size: [3, 5]
    head: [global_avg, global_max]
