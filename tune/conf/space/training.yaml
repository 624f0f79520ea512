# Each trial retrains the network. Any key of a run's config.yaml may be added, such as
# loss.temperature: {low: 0.03, high: 0.2, log: true}
lambda_ns: {low: 0.0, high: 1.0}
