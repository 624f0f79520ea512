# @package _global_
model: {backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k, height: 128, width: 64}
optimiser: {pretrained_share: 0.3}
