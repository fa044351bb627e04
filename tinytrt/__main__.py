"""`python -m tinytrt`."""

import sys

from tinytrt.cli import main

if __name__ == "__main__":
    sys.exit(main())
