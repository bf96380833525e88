"""The first step, under its name in google-research/bert. The same as `bertsmith create-data`."""

import sys

from bertsmith.cli.main import main

if __name__ == "__main__":
    main(["create-data", *sys.argv[1:]])
