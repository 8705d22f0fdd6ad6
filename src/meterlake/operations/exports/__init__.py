"""Tables and queries sent out as files, to folders and servers."""
