# Settings that need only the embeddings. A setting takes a list of values, or a range:
# {low: 0.1, high: 0.9}, with `log: true` if its ratios matter more than its differences.
theta: {low: 0.2, high: 0.95}
m: {low: 1, high: 6}
k: {low: 1, high: 24, log: true}
