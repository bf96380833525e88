"""Files at URLs, through `fsspec`. The rest of the package reaches them only through `bertsmith.files`."""
