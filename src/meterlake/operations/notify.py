"""Tells a webhook of checks that begin to fail, new anomalies and restatements. What is not sent is sent next time."""

import json
import os
import urllib.request
from collections import defaultdict
from operator import itemgetter
from typing import Any

from meterlake.config.settings import Settings
from meterlake.core.errors import SourceError
from meterlake.storage.lake import Lake
from meterlake.storage.schema import Row
from meterlake.storage.stores.object_store import save

LISTED = 100
TIMEOUT_SECONDS = 10
ANOMALY_CHECK = "usual_usage analytics None"
"""That check's name, layer and day, as failing checks are keyed."""


def post(settings: Settings, text: str, **facts: Any) -> None:
    """A webhook's address is a secret, so it is in the environment, and in no message."""
    name = settings.webhook_env
    if not (url := os.environ.get(name, "")).startswith(("http://", "https://")):
        raise SourceError(f"The environment variable {name} is not an http address", "webhook_env", "Set it.")
    body = json.dumps({"text": f"{settings.folder.name}: {text}", "project": settings.folder.name} | facts, default=str)
    try:
        request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
    except Exception as error:
        cause = f"The webhook did not take the news ({getattr(error, 'code', type(error).__name__)})"
        raise SourceError(cause, name, "The next run sends it again.") from None


def _new_episodes(episodes: list[Row], told: list[Row]) -> list[Row]:
    """Those that overlap none already told. An episode's first and last day may move as more days arrive."""
    subject = itemgetter("building", "meter", "funcid", "kind")
    earlier = defaultdict(list)
    for old in told:
        earlier[subject(old)].append(old)
    return [
        new
        for new in episodes
        if not any(old["day"] <= new["last_day"] and new["day"] <= old["last_day"] for old in earlier[subject(new)])
    ]


def tell(settings: Settings, lake: Lake, before: int) -> None:
    """Used while the lake's lock is held. The first time, the news begin after the version `before`."""
    mark, version = lake.store.local / "_notified.json", lake.shown_version()
    if not mark.exists():
        save(mark, json.dumps({"version": before, "failing": {}}).encode())
    told = json.loads(mark.read_bytes())
    if told["version"] == version:
        return
    from meterlake.query import reader

    with reader.connect(lake, settings.timezone) as connection:
        query = """SELECT check_name, layer, CASE WHEN daily THEN day::VARCHAR END AS day,
                blocking, failing_rows, detail
            FROM checks WHERE NOT passed ORDER BY blocking DESC, day DESC"""
        failing = {f"{row['check_name']} {row['layer']} {row['day']}": row for row in reader.rows(connection, query)}
        query = f"""SELECT layer, subject, day, old_value, new_value, change, cause, count(*) OVER () AS total
            FROM restatements WHERE version > ? ORDER BY abs(change) DESC LIMIT {LISTED}"""
        restated = reader.rows(connection, query, [told["version"]])
        episodes = []
        if ANOMALY_CHECK in failing:
            query = """SELECT * EXCLUDE (found_on) REPLACE (day::VARCHAR AS day, last_day::VARCHAR AS last_day)
                FROM current_anomalies ORDER BY day DESC, building, meter, funcid"""
            episodes = reader.rows(connection, query)
    total = max([row.pop("total") for row in restated], default=0)
    # One episode may end as another begins, so their count does not show what is new.
    anomalies = _new_episodes(episodes, told.get("anomalies", []))
    failed = [
        row
        for key, row in failing.items()
        if (anomalies if key == ANOMALY_CHECK else row["failing_rows"] > told["failing"].get(key, 0))
    ]
    if failed or restated:
        names = ", ".join(dict.fromkeys(row["check_name"] for row in failed)) or "none"
        text = f"checks that fail anew: {names}. Totals of closed days restated: {total}."
        if anomalies:
            first = "{building}/{meter}/{funcid}: {detail}".format_map(anomalies[0])
            text += f" New anomalies: {len(anomalies)}, such as {first}."
        post(
            settings,
            text,
            version=version,
            failed_checks=failed[:LISTED],
            restatements=restated,
            anomalies=anomalies[:LISTED],
        )
    counts = {key: row["failing_rows"] for key, row in failing.items()}
    save(mark, json.dumps({"version": version, "failing": counts, "anomalies": episodes}).encode())
