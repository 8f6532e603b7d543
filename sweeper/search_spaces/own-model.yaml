# How does an outside module fare beside ResNet-18? Name your own as package.module:Name.
name: own-model
data:
  train: cifar10
training:
  epochs: 30
  schedule: one_cycle
  lr: {min: 5e-4, max: 1e-2, log: true}
  augment: {flip: true, pad_crop: true}
arms:
  mobilenet:
    model: torchvision.models:MobileNetV2
    width_mult: [1.0, 2.0]
    dropout: [0.0, 0.2]
  resnet:
    model: resnet18
    stem: imagenet              # MobileNetV2 also shrinks the image 32 times
