"""The version of the rules that turn readings into figures. `scripts/record-rules` writes this file."""

VERSION = 3
"""A lake whose figures were computed under an earlier version is rebuilt by its next run."""
DIGEST = "c35e466572287f83"
"""Of the modules that hold the rules, when the version was recorded. A test fails if they have changed since."""
