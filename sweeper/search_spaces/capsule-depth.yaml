# Do more routed layers help, and does routing matter more when there are several?
name: capsule-depth
data:
  train: mnist
search:
  trials: 5
  confirm: 3
training:
  lr: {min: 1e-3, max: 1e-1, log: true}
  schedule: one_cycle
arms:
  capsules:
    model: capsnet
    capsule_layers: {vary: [1, 2, 3]}
    hidden_capsules: {vary: [16, 32]}
    routing: {vary: [dynamic, uniform]}
