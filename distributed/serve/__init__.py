"""The search service: a Ray Serve ingress, embedding replicas, and gallery shards as actors."""
