"""`python -m tune`, which is `reid tune`; it is what `ray job submit` runs."""

import sys

from reid.cli.__main__ import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
