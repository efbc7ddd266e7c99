import sys

from dskv.cli import console

if __name__ == "__main__":
    sys.exit(console())
