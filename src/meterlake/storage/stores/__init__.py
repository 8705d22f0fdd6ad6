"""Where a lake's files lie: a folder, a bucket, or a temporary layer over either."""
