"""Vocabularies, tokenizers and corpora."""
