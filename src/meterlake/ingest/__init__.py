"""From a source's files to the ledger, the archive, the quarantine and `original`."""
