# @package _global_
epochs: 12
steps: 40
clustering: {k1: 20}
