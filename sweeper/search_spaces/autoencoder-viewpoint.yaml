# Can 3-D poses be learned from stereo pairs and a known change of viewpoint?
name: autoencoder-viewpoint
data:
  train: smallnorb
search:
  sampler: grid
  repeats: 3
training:
  epochs: 50
  batch_size: 64
arms:
  autoencoder:
    model: viewpoint_autoencoder
    capsules: [10, 30, 90]
    supervised: [false, true]
