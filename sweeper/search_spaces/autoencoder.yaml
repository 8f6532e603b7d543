# Do poses learned from transformed pairs follow the transform, and can they tell digits apart?
name: autoencoder
data:
  train: mnist
  canvas: 28
  shift: 2
search:
  trials: 5
  confirm: 3
training:
  lr: {min: 1e-3, max: 1e-1, log: true}
  epochs: 30
  batch_size: 64
  schedule: one_cycle
arms:
  autoencoder:
    model: transforming_autoencoder
    transform: {vary: [shift, affine]}
    free_last_row: {vary: [false, true]}
    recognition_units: {vary: [10, 40]}
    supervised: {vary: [false, true]}
