# Do kernel size and pooling explain the capsules' lead at equal clean accuracy, or does routing?
# `kernel-size` on a small stem, sized for two CPU cores.
name: kernel-size-small
data:
  train: mnist
  score: [affnist]
  score_size: 5000
search:
  trials: 5
  confirm: 6
  margin: 0.03
  max_confirm: 16
  max_searches: 1
training:
  lr: [5e-4, 1.5e-3, 5e-3, 1.5e-2, 5e-2]
  epochs: 6
  batch_size: 128
  weight_averaging: 0.98
  eval_every: 100
  stop_at: 0.98
arms:
  capsules:
    model: capsnet
    transforms: unshared
    routing: {vary: [dynamic, uniform]}
    <<: &stem
      depth: 4
      first_kernel_size: none
      kernel_size: {vary: [9, 5, 3]}
  cnn:
    model: cnn
    head: {vary: [flatten, global_avg]}
    <<: *stem
