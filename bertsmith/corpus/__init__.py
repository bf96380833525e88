"""Makes a corpus and a vocabulary of raw documents: `prepare` and `vocab`."""
