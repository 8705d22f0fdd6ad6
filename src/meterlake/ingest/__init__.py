"""Takes delivered files into the lake: the ledger, the archive, the quarantine and the table `original`.

A file passes through these subpackages in order. Once it is fetched, `batch.Batch` leads it, within one transaction:

- `arrivals` finds the file at its source, copies it to a scratch path, and gives it an id and a fingerprint.
- `files` reads the file, and decides whether it is loaded, is rejected, or needs options from the user.
- `conversion`, called during that reading, turns cells into readings and sets bad rows apart for the quarantine.
- `records` keeps the file's row in the ledger, and its bytes in the archive.
- `merging` merges the readings of all the batch's accepted files into `original`, and reports what changed.

Two subpackages serve only some files:

- `advice` works out which options would read a file that has no mapping.
- `submissions` applies the rows of master data and declared tables that other systems send.
"""
