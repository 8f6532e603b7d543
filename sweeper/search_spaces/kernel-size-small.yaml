# At equal kernel size and clean accuracy, does the gap close? Sized for two CPU cores.
name: kernel-size-small
data:
  train: mnist
  score: [affnist]
search:
  sampler: grid
  repeats: 3
training:
  epochs: 4
  batch_size: 64
  lr: 1e-2
  weight_averaging: 0.98
  eval_every: 150
  stop_at: 0.98
arms:
  capsules:
    model: capsnet
    transforms: unshared
    <<: &stem
      depth: 4
      first_kernel_size: none
      kernel_size: [3, 5, 9]
  flatten:
    model: cnn
    head: flatten
    <<: *stem
  average:
    model: cnn
    head: global_avg
    <<: *stem
  max:
    model: cnn
    head: global_max
    <<: *stem
  # With large kernels the capsules prefer a lower rate, so they get both.
  capsules_slow:
    model: capsnet
    transforms: unshared
    training: {lr: 3e-3}
    <<: *stem
