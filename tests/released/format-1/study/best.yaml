recipe: default
size: small
output: null
workers: null
epochs: 2
steps: 2
seed: 0
supervised: false
select: quality
data:
  root: /format-1/images
  variant: null
  modality: null
  cameras: true
model:
  backbone: test_resnet
  weights: random
  height: 32
  width: 16
  stages: 3
  stripes: 2
  non_local: false
  mirror: false
augment:
  grey: 0.0
  channels: 0.7
  temperature: 0.0
  tone: 0.8
  degrade: 0.5
  erase: 0.15
  polarity: 0.5
clustering:
  k1: null
  k2: null
  eps: null
  min_samples: 4
  centre: true
  camera_penalty: 0.1
  infrared_fit: 0.75
  least_silhouette: 0.12
matching:
  enabled: true
  threshold: 0.75
  alpha: 0.95
  beta: 0.05
  centroid_share: 0.9
  forced: false
loss:
  temperature: 0.08
  momentum: 0.5
  mu: 1.0
  margin: 1.0
  lambda_ma: 0.0
  gamma: 0.75
  lambda_ns: 0.4
  epsilon: 0.3
  lambda_distil: 1.0
  lambda_block: 1.0
anfi:
  end_to_end: false
  tau: 0.4
  alpha_max: 0.4
  k: null
  lambda_rr: 0.2
  sign: -1
  inputs: statistics
  steps: 5
block:
  theta: null
  m: 2
optimiser:
  name: adamw
  lr: 0.003
  pretrained_share: 1.0
  muon_lr: 0.01
  weight_decay: 0.05
  drops: null
  mixed_precision: true
  compile: true
batch:
  clusters: 4
  images: 4
  groups: 2
