# Do shortcuts let a deeper stem pay off, under a capsule head and under a plain one?
name: residual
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
    depth: {vary: [5, 10, 20]}
    residual: {vary: [false, true]}
  cnn:
    model: cnn
    depth: {vary: [5, 10, 20]}
    residual: {vary: [false, true]}
