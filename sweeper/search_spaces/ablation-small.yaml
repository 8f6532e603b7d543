# Which part of a CapsNet brings robustness? `ablation` on a small stem, sized for two CPU cores.
name: ablation-small
data:
  train: mnist
  score: [affnist]
search:
  sampler: ablation
  repeats: 5
training:
  epochs: 1
  batch_size: 64
  schedule: one_cycle
  lr: 1e-2
arms:
  capsules:
    model: capsnet
    decoder: {value: [128, 256]}
    routing: [uniform, dynamic]
    transforms: [shared, unshared]
    squash: [true, false]
    reconstruction: [conditional, plain, none]
    loss: [margin, cross_entropy]
