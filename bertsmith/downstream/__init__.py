"""Using a pretrained model as it is: fill-mask, embeddings and attention."""
