"""The incremental build: each layer recomputes what a change touches and is audited, and then all is published."""
