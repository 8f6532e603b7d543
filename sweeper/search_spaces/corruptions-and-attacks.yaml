# At equal size and tuning, are capsules more robust than CNNs to corruptions and to PGD? Sized for
# two CPU cores.
name: corruptions-and-attacks
data:
  train: mnist
  canvas: 28
  shift: 2
  score:
    - corruptions
    - {set: pgd, epsilon: [0.05, 0.1]}
  score_size: 1000
objective: val/clean            # no winner is chosen for its robustness
search:
  sampler: qmc                  # all arms try the same learning rates
  pruner: none
  trials: 5
  confirm: 5
training:
  lr: [1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
  epochs: 2
  batch_size: 64
  schedule: one_cycle
arms:                           # one stem under three heads, within 10% of each other in size
  capsules:
    model: capsnet
    primary_types: 3
    <<: &stem
      width: 24
      pool_after: {value: [2, 4]}
  cnn:
    model: cnn
    head: {vary: [global_max, flatten]}
    <<: *stem
