# Do more routed layers help, and does routing matter more when there are several?
name: capsule-depth
data:
  train: mnist
search:
  sampler: grid
  repeats: 3
training:
  schedule: one_cycle
  lr: 1e-2
arms:
  capsules:
    model: capsnet
    capsule_layers: [1, 2, 3]
    hidden_capsules: [16, 32]
    routing: [dynamic, uniform]
