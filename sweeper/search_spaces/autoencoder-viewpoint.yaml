# Can 3-D poses be learned from stereo pairs and a known change of viewpoint?
name: autoencoder-viewpoint
data:
  train: smallnorb
search:
  trials: 5
  confirm: 3
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 50
  batch_size: 64
arms:
  autoencoder:
    model: viewpoint_autoencoder
    capsules: {vary: [10, 30, 90]}
    supervised: {vary: [false, true]}
