"""A run's folder: claiming it, filling it before training, and writing the results after."""
