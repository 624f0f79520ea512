# @package _global_
# The default method on a vision transformer. A ResNet's rates would wipe out its pretraining.
recipe: vit
model: {backbone: vit_small_patch16_224.dino}
optimiser: {lr: 1.0e-3, pretrained_share: 0.1, muon_lr: 0}
