"""Vocabularies and tokenizers, and texts into sentences and into batches."""
