"""The original's name for `bertsmith pretrain`. Importing it gives the original's functions."""

import sys

if __name__ == "__main__":
    from bertsmith.cli.main import main

    main(["pretrain", *sys.argv[1:]])
else:
    from bertsmith.pretraining import *  # noqa: F403
