"""Trains a detector. The same as `stripjax train`; see `python train.py --help`."""

import sys

from stripjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
