# Tuned on your ./images, which head loses less on your ./shifted-images?
name: own-images
data:
  train: {set: own, path: images, size: 32}     # a folder for each class, or an .npz
  score:
    - {name: shifted, set: own, path: shifted-images}
training:
  schedule: one_cycle
  lr: {min: 1e-3, max: 2e-2, log: true}
arms:
  capsules:
    model: capsnet
    width: [16, 32]
    kernel_size: [3, 5]
    pooling: [stride, max, avg]
    routing_iterations: {min: 1, max: 3}
  cnn:
    model: cnn
    width: [16, 32]
    kernel_size: [3, 5]
    pooling: [stride, max, avg]
    head: [flatten, global_avg, global_max]
