# Which of CapsNet's parts make class vectors compact? The published line-up, so stems differ.
name: enhanced-cnns
data:
  train: mnist
  score: [affnist]
search:
  sampler: qmc
  pruner: none
  trials: 5
  confirm: 5
training:
  lr: {min: 1e-4, max: 1e-2, log: true}
  epochs: 20
arms:
  fc-lk: {model: convnet_fc_lk}
  r: {model: convnet_r}
  cr: {model: convnet_cr}
  cr-sf: {model: convnet_cr_sf}
  capsnet: {model: sabour_capsnet}
