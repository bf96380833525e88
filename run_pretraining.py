"""`bertsmith pretrain` with the original's name and recipe. Importing it gives the original's functions."""

import sys

if __name__ == "__main__":
    from bertsmith.cli.main import main
    from bertsmith.pretraining.options import OriginalOptions

    main(["pretrain", *sys.argv[1:]], OriginalOptions)
else:
    from bertsmith.pretraining import *  # noqa: F403
