"""The methods, side by side. Each keeps its settings, losses and labelling together."""
