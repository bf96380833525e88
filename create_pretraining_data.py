"""The first step, under its name in google-research/bert: `bertsmith create-data`, with no text held out."""

import sys

from bertsmith.cli.main import main
from bertsmith.data.options import OriginalCreateDataOptions

if __name__ == "__main__":
    main(["create-data", *sys.argv[1:]], OriginalCreateDataOptions)
