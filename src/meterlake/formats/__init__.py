"""From bytes to cells, times and numbers. Nothing here knows the lake."""
