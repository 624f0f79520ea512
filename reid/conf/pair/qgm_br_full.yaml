# @package _global_
epochs: 80
optimiser: {name: sgd, lr: 0.1, pretrained_share: 0.1, weight_decay: 5.0e-4, drops: [20, 50]}
