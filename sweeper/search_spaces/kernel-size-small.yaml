# At equal kernel size and clean accuracy, does the gap close? `kernel-size` on a small stem, sized
# for two CPU cores.
name: kernel-size-small
data:
  train: mnist
  score: [affnist]
  score_size: 2500
search:
  trials: 4
  confirm: 3
training:
  lr: [1e-3, 3e-3, 1e-2, 3e-2]
  epochs: 6
  batch_size: 128
  weight_averaging: 0.98
  eval_every: 100
  stop_at: 0.98
arms:
  capsules:
    model: capsnet
    transforms: unshared
    <<: &stem
      depth: 4
      first_kernel_size: none
      kernel_size: {vary: [3, 5, 9]}
  flatten:
    model: cnn
    head: flatten
    <<: *stem
  average:
    model: cnn
    head: global_avg
    <<: *stem
