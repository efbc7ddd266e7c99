"""Other tools' files, to and from dskv's objects."""
