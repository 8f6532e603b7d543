# Is any difference detectable between the three ways to merge HVC's branches? For two CPU cores.
name: hvc-merge-small
data:
  train: mnist
  canvas: 28
  shift: 0
search:
  sampler: ablation
  repeats: 4
training:
  epochs: 2
  batch_size: 120
  schedule: one_cycle
  lr: 3e-2
  augment: {rotation: true, shift: true, width: true, erasure: true}
arms:
  hvc:
    model: hvc
    width: 8
    merge: [fixed, learned_random, learned_ones]
