# How well do matrix capsules with EM routing read MNIST? Sized for two CPU cores.
name: matrix-capsules-mnist
data: {train: mnist, canvas: 28, shift: 0, score: []}
search: {sampler: grid, confirm: 4}
training:
  lr: [5e-3, 1e-2]
  epochs: 4
  batch_size: 64
  schedule: one_cycle
arms:
  matrix:
    model: matrix_capsnet
    kernel_size: 9
    primary_types: 4
    routing_iterations: 2
    norm: batch
    transform_init: identity
