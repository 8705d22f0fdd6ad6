"""What the user has set: meterlake.toml, and the options that say how to read a file."""
