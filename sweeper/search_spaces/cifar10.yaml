# Do capsules, with or without a none-of-the-above slot, match a CNN or ResNet-18 on photographs?
name: cifar10
data:
  train: cifar10
training:
  epochs: 30
  optimizer: adamw
  schedule: one_cycle
  lr: {min: 5e-4, max: 1e-2, log: true}
  weight_decay: {min: 1e-3, max: 0.3, log: true}
  augment: {flip: true, pad_crop: true}
arms:
  capsules:
    model: capsnet
    depth: 8
    width: [64, 128]
    first_kernel_size: 3
    first_stride: 1
    pool_after: {value: [2, 4]}
    residual: true
    primary_types: [16, 64]
    none_of_the_above: [false, true]
  cnn:
    model: cnn
    depth: 8
    width: [64, 128]
    first_kernel_size: 3
    first_stride: 1
    pool_after: {value: [2, 4]}
    residual: true
    head: [global_avg, global_max]
  resnet:
    model: resnet18
    stem: [small, imagenet]
