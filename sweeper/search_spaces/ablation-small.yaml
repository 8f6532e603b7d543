# Which part of a CapsNet brings robustness? `ablation` on a small stem, sized for two CPU cores.
name: ablation-small
data:
  train: mnist
  score: [affnist]
search:
  design: one_at_a_time
  trials: 5
  confirm: 5
training:
  lr: [3e-3, 1e-2, 3e-2, 1e-1, 3e-1]
  epochs: 1
  batch_size: 64
  schedule: one_cycle
arms:
  capsules:
    model: capsnet
    decoder: {value: [128, 256]}
    routing: {vary: [uniform, dynamic]}
    transforms: {vary: [shared, unshared]}
    # Each is the default of shared matrices, and then that of unshared ones.
    vote_gain: {vary: [0.1, 1]}
    vote_std: {vary: [0.0044, 0.044]}
    squash: {vary: [true, false]}
    reconstruction: {vary: [conditional, plain, none]}
    loss: {vary: [margin, cross_entropy]}
  # Those three changes at once, which is what `transforms: unshared` does by default.
  unshared:
    model: capsnet
    decoder: {value: [128, 256]}
    routing: uniform
    transforms: unshared
    vote_gain: 1
    vote_std: 0.044
    reconstruction: conditional
