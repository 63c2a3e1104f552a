"""``python -m bayesbag``."""

from bayesbag.cli.commands import main

if __name__ == "__main__":
    main()
