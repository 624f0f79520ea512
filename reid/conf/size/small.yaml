# @package _global_
size: small
epochs: 18
model: {backbone: resnet18.a1_in1k, height: 96, width: 48, stages: 3, non_local: false}
batch: {images: 4, groups: 2}
optimiser: {lr: 3.0e-3, muon_lr: 0.005}
