# The cheap searches run inside each trial of the dear one.
defaults: [training, anfi, ranking, _self_]
