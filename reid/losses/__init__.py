"""Loss terms, as functions of unit-length embeddings, and the objective that sums them."""
