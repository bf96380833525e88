"""Readers of the file formats that labelled data comes in."""
