"""The command line. It imports little, so that ``--help`` answers at once."""
