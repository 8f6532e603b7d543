# Which part of a CapsNet brings robustness? Table 2 of Gu, Tresp and Hu 2021, sized for GPUs.
name: ablation
data:
  train: mnist
  score: [affnist]
search:
  sampler: ablation
  repeats: 5
training:
  epochs: 50
  schedule: exponential
arms:
  capsules:
    model: aff_capsnet
    routing: [uniform, dynamic]
    transforms: [single, unshared]
    squash: [true, false]
    reconstruction: [conditional, plain, none]
    loss: [margin, cross_entropy]
