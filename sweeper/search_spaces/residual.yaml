# Do shortcuts let a deeper stem pay off, under a capsule head and under a plain one?
name: residual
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
    depth: [5, 10, 20]
    residual: [false, true]
  cnn:
    model: cnn
    depth: [5, 10, 20]
    residual: [false, true]
