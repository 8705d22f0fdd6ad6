"""Reads one file from end to end, and decides whether it is loaded, asked about or rejected."""
