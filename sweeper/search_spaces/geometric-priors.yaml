# What is each geometric prior worth on affNIST, and what does it cost on other shifts? Sized for
# two CPU cores.
name: geometric-priors
data:
  train: mnist
  shift: 0
  score: [affnist, usps, multimnist, {set: corruptions, severity: 3}]
  score_size: 2000
search:
  trials: 3
  confirm: 3
training:
  lr: [3e-3, 1e-2, 3e-2]
  epochs: 1
  batch_size: 64
  schedule: one_cycle
arms:
  cnn:
    model: cnn
    priors: &priors
      normalise: {vary: [none, position, moments]}
      poses: {vary: [1, 5]}
      size: 28
  capsules:
    model: capsnet
    priors: *priors
