# @package _global_
epochs: 12
steps: 40
clustering: {k1: 20}
optimiser: {muon_lr: 0.01}
