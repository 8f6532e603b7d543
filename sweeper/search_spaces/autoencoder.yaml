# Do poses learned from transformed pairs follow the transform, and can they tell digits apart?
name: autoencoder
data:
  train: mnist
  canvas: 28
  shift: 2
search:
  sampler: grid
  repeats: 3
training:
  epochs: 30
  batch_size: 64
  schedule: one_cycle
  lr: 1e-2
arms:
  autoencoder:
    model: transforming_autoencoder
    transform: [shift, affine]
    free_last_row: [false, true]
    recognition_units: [10, 40]
    supervised: [false, true]
