"""The registry folder: what people say about their points, in CSV or Excel."""
