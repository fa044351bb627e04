"""`python -m tinytrt`."""

import sys

from tinytrt.tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
