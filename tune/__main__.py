"""`python -m tune`, which is `reid tune`; it is what `ray job submit` runs."""

import sys

from reid.cli import app

if __name__ == "__main__":
    app(["tune", *sys.argv[1:]], prog_name="reid")
