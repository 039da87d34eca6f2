"""Learning item embeddings and a recommender from histories alone."""
