# A transforming auto-encoder whose poses follow a shift. Each seed takes a minute or two of a core.
name: autoencoder-shifts
data:
  train: mnist
  canvas: 28
  shift: 4
search:
  sampler: grid
  confirm: 3
training:
  lr: 0.01
  epochs: 6
  batch_size: 64
  schedule: one_cycle
arms:
  autoencoder:
    model: transforming_autoencoder
    capsules: 10
    recognition_units: 40
    max_shift: 6
    both_ways: true
