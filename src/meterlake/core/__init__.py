"""The words that every layer shares: errors, time, units, results, and what each data type and flag means."""
