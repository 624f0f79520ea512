# Each trial retrains ANFI's head, and searches k with it.
alpha_max: {low: 0.0, high: 0.8}
tau: {low: 0.05, high: 1.5, log: true}
k: {low: 1, high: 24, log: true}
