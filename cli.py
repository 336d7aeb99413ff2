"""`python cli.py fit ...` is `capzoo fit ...`."""

import sys

from capzoo.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
