"""`learn_recommender` and its stages."""
