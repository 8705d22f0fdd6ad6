"""What a person asks for: repairs, closing a period, exports, verification and maintenance."""
