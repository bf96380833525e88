"""Another name for `data_file.read_lines`."""

from bertsmith.readers.data_file import read_lines

__all__ = ["read_lines"]
