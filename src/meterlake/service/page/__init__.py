"""The live report: its views, and the actions that a token with the scope `act` may take on it.

`viewing` answers the page's questions, under `serve` and, through `standalone`, for `report --serve` and `ui`.
`acting` checks each request for an action, and `jobs` runs it in another process. `changes` and `paperwork` are what
runs there, and `effects` says what a change would do.
"""
