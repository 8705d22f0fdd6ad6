"""The lasting record of every delivery: its row in the ledger, and its bytes in the archive."""
