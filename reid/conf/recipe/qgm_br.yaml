# @package _global_
# The paper's method and nothing more; docs/methods.md gives each reading.
recipe: qgm_br
select: last
model: {stages: 4, stripes: 1}
augment: {grey: 0.5, temperature: 0.5, channels: 0, tone: 0, degrade: 0, erase: 0.15, light: 0}
clustering:
  k1: 30
  k2: 6
  eps: 0.5
  centre: false
  camera_penalty: 0
  hub_penalty: 0
  colour: 0
  damping: false
matching: {centroid_share: 0, forced: true}
loss:
  by_camera: false
  temperature: 0.1
  momentum: 0.05
  mu: 0.5
  lambda_ma: 1
  lambda_ns: 0.4
  lambda_distil: 0
  lambda_block: 0
