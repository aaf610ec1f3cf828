"""Runs the command line as `python -m nextpick`."""

from nextpick.cli.root import main

if __name__ == "__main__":
    main()
