# Later entries win. The schema is reid.config.TrainConfig, which documents every key.
defaults:
  - schema
  - size: full
  - recipe: default
  - optional pair: ${recipe}_${size}
  - _self_
