"""Asks the Dagster webserver to load the definitions again, when the lake's graph has changed."""

import json
import os
import urllib.request

_RELOAD = "mutation($name: String!) { reloadRepositoryLocation(repositoryLocationName: $name) { __typename } }"


def reload_location(name: str) -> bool:
    """METERLAKE_DAGSTER_URL is the webserver's address; `meterlake ui` sets it. Returns whether it was asked."""
    if not (url := os.environ.get("METERLAKE_DAGSTER_URL")):
        return False
    body = json.dumps({"query": _RELOAD, "variables": {"name": name}}).encode()
    request = urllib.request.Request(f"{url.rstrip('/')}/graphql", body, {"Content-Type": "application/json"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60):
            return True
    except OSError:
        return False
