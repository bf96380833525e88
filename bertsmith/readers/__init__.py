"""Reads users' documents, tables, tagging files and questions.

`rows.open_rows` is the one reader of rows, and `files/kinds.py` decides what kind a file is.
"""
