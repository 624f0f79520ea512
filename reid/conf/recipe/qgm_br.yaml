# @package _global_
# The paper's method and nothing more; docs/methods.md gives each reading. Every part of the default
# method starts off, and every setting in reid/methods/qgm_br/settings.py is spelt out.
recipe: qgm_br
select: last
model: {stages: 4, stripes: 1}
augment: {grey: 0.5, temperature: 0.5, erase: 0.15}
clustering: {k1: 30, k2: 6, eps: 0.5, min_samples: 4}
matching: {enabled: true, threshold: 0.75, alpha: 0.95, beta: 0.05}
loss:
  temperature: 0.1
  momentum: 0.05
  mu: 0.5
  margin: 1
  lambda_ma: 1
  gamma: 0.75
  lambda_ns: 0.4
  epsilon: 0.3
