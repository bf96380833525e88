"""Using a model as it is: fill-mask, scores, embeddings, attention and export."""
