"""Lake submissions: master data and structured tables, each row with a lasting id, a history and a verdict."""
