"""Users' files: lines, documents, tables, tagging files and SQuAD."""
