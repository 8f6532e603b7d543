# At equal kernel size and clean accuracy, does the gap close? Table 3 of Gu, Tresp and Hu 2021,
# sized for GPUs.
name: kernel-size
data:
  train: mnist
  score: [affnist]
search:
  trials: 5
  confirm: 5
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 50
  schedule: exponential
  stop_at: 0.992
arms:
  capsules:
    model: sabour_capsnet
    kernel_size: &kernels {vary: [3, 5, 7, 9, 11]}
  flatten:
    model: sabour_cnn
    kernel_size: *kernels
  average:
    model: convnet_avg
    kernel_size: *kernels
