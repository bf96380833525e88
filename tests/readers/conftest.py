import pytest

from bertsmith.readers.data_file import DataFile


@pytest.fixture
def saved(tmp_path):
    """`saved(text)` is a file that holds exactly that text, or those bytes."""

    def save(content, encoding=None):
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return DataFile(str(tmp_path / "data"), encoding)

    return save
