"""The network, where its weights come from, and how a trained one is stored and used."""
