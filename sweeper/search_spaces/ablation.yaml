# Which part of a CapsNet brings robustness? Table 2 of Gu, Tresp and Hu 2021, sized for GPUs.
name: ablation
data:
  train: mnist
  score: [affnist]
search:
  design: one_at_a_time
  trials: 5
  confirm: 5
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 50
  schedule: exponential
arms:
  capsules:
    model: aff_capsnet
    routing: {vary: [uniform, dynamic]}
    transforms: {vary: [single, unshared]}
    # Each is the default of a single matrix, and then that of unshared ones.
    vote_gain: {vary: [0.0022, 1]}
    vote_std: {vary: [0.00027, 0.018]}
    squash: {vary: [true, false]}
    reconstruction: {vary: [conditional, plain, none]}
    loss: {vary: [margin, cross_entropy]}
  # Those three changes at once, which is what `transforms: unshared` does by default.
  unshared:
    model: aff_capsnet
    transforms: unshared
    vote_gain: 1
    vote_std: 0.018
