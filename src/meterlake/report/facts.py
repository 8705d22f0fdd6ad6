"""The queries behind the report. Every list is bounded, so that the page stays small with any number of points."""

import datetime as dt
from typing import Any

from meterlake.query.reader import Connection, rows
from meterlake.storage.catalog import identifier
from meterlake.storage.schema import Row

TREES, TREE_NODES, CURVES, LISTED = 4, 60, 8, 25
Found = list[Row]


class Facts:
    def __init__(self, connection: Connection, first: dt.date, last: dt.date, billing_day: int) -> None:
        self.connection, self.first, self.last = connection, first, last
        self.during = f"day BETWEEN DATE '{first}' AND DATE '{last}'"
        days = (first + dt.timedelta(offset - billing_day + 1) for offset in range((last - first).days + 1))
        self.periods = sorted({f"{day:%Y-%m}" for day in days})
        ((self.base,),) = connection.execute("SELECT lake_grid()").fetchall()

    def _rows(self, query: str, *parameters: Any) -> Found:
        return rows(self.connection, query, parameters)

    def _nodes(self) -> Found:
        """The largest trees, each cut to its largest nodes."""
        return self._rows(
            f"""WITH used AS (
                SELECT building, model_sign, node_sign, sum(data_value) AS usage,
                    sum(measured_share) / sum(coverage) AS measured
                FROM energydata_1d WHERE {self.during} AND additive GROUP BY ALL
            ), emitted AS (
                SELECT building, sign AS model_sign, part AS node_sign,
                    CASE WHEN count(carbon_kg) = count(*) THEN sum(carbon_kg) END AS carbon,
                    CASE WHEN count(standard_coal_kg) = count(*) THEN sum(standard_coal_kg) END AS coal
                FROM emissions_1d WHERE {self.during} AND layer = 'energydata' GROUP BY ALL
            ), ranked AS (
                SELECT *, coalesce(name, node_sign) AS label, usage / floor_area AS per_area,
                    max(abs(usage)) OVER (PARTITION BY building, model_sign) AS size
                FROM used JOIN energy_nodes USING (building, model_sign, node_sign)
                LEFT JOIN emitted USING (building, model_sign, node_sign)
            )
            FROM ranked
            QUALIFY dense_rank() OVER (ORDER BY size DESC, building, model_sign) <= {TREES}
                AND row_number() OVER (PARTITION BY building, model_sign ORDER BY abs(usage) DESC, node_sign)
                    <= {TREE_NODES}
            ORDER BY size DESC, building, model_sign, role = 'remainder', node_sign"""
        )

    def _trees(self) -> Found:
        trees: dict[tuple[str, str], Found] = {}
        for node in self._nodes():
            trees.setdefault((node["building"], node["model_sign"]), []).append(node)

        def below(nodes: Found, parent: str | None, depth: int) -> Found:
            signs = {node["node_sign"] for node in nodes}
            children = [node for node in nodes if (node["parent"] if node["parent"] in signs else None) == parent]
            return [
                found
                for node in children
                for found in (node | {"depth": depth}, *below(nodes, node["node_sign"], depth + 1))
            ]

        return [{"title": " / ".join(key), "nodes": below(nodes, None, 0)} for key, nodes in trees.items()]

    def _curves(self, trees: Found) -> Found:
        """The top of each tree and the largest points: usage per hour, or the mean, and where it is not measured."""
        days = (self.last - self.first).days + 1
        grid = "1d" if days > 120 or self.base == "1d" else "1h" if days > 7 else self.base
        tops = [node for tree in trees for node in tree["nodes"] if not node["depth"]][: CURVES // 2]
        wanted = [
            (
                "energydata",
                "model_sign",
                "node_sign",
                node["building"],
                node["model_sign"],
                node["node_sign"],
                node["label"],
                node["unit"],
            )
            for node in tops
        ]
        largest = f"""SELECT building, meter, funcid, name, data_unit FROM points JOIN (
            SELECT building, meter, funcid, bool_and(additive) AS additive, sum(data_value) AS usage FROM servicedata_1d
            WHERE {self.during} GROUP BY ALL
            ) USING (building, meter, funcid) ORDER BY additive DESC, usage DESC, building, meter, funcid
            LIMIT {CURVES}"""
        for point in self._rows(largest):
            names = point["building"], point["meter"], point["funcid"]
            label, unit = point["name"] or "/".join(names), point["data_unit"]
            wanted.append(("servicedata", "meter", "funcid", *names, label, unit))
        curves = []
        for layer, sign, part, *key, label, unit in wanted:
            found = self.connection.execute(
                f"""SELECT CAST(timezone(lake_zone(), period.data_time) AS VARCHAR),
                    coalesce(flag_passed_on(data_flag) > 0, false), additive,
                    round(CASE WHEN additive THEN data_value * 3600 / seconds / coverage ELSE data_value END, 4)
                FROM (SELECT DISTINCT data_time, seconds FROM {identifier(f"periods_{grid}")}
                WHERE {self.during}) AS period
                LEFT JOIN (FROM {identifier(f"{layer}_{grid}")} WHERE {self.during} AND building = ? AND {sign} = ?
                    AND {part} = ? AND coverage > 0)
                    USING (data_time) ORDER BY period.data_time""",
                key,
            ).fetchall()
            times, estimated, additive, values = zip(*found, strict=True)
            if any(additive):
                unit = self._rows("SELECT unit_per_hour(CAST(? AS VARCHAR)) AS unit", unit)[0]["unit"] or "per hour"
            curves.append(
                {"label": label, "unit": unit or "", "times": times, "values": values, "estimated": estimated}
            )
        return curves

    def everything(self) -> dict[str, Any]:
        during, trees = self.during, self._trees()
        self.connection.execute(
            f"""CREATE OR REPLACE TEMP TABLE heard AS
            SELECT grouping(day) = 0 AS by_day, day, building, meter, funcid, avg(completeness) AS completeness,
                count(*) FILTER (NOT complete) AS short
            FROM completeness WHERE {during} GROUP BY GROUPING SETS ((day), (building, meter, funcid))"""
        )
        calendar = self._rows("SELECT day, completeness, short FROM heard WHERE by_day ORDER BY day")
        charged = "FROM cost WHERE list_contains(?, period)"
        total = "CASE WHEN count(amount) = count(*) THEN sum(amount) END"
        bills = self._rows(
            f"""SELECT period, coalesce(any_value(name), part) AS label, charge, kind, sum(quantity) AS quantity,
                {total} AS amount
            FROM (SELECT * {charged} AND layer <> 'tenantdata')
            SEMI JOIN (FROM accounts WHERE depth = 0) USING (layer, building, sign, part)
            JOIN (SELECT DISTINCT ON (layer, building, sign, part) * EXCLUDE (unit) FROM formulas)
                USING (layer, building, sign, part)
            GROUP BY period, layer, building, sign, part, charge, kind
            ORDER BY period, label, kind, amount DESC LIMIT 60""",
            self.periods,
        )
        systems = self._rows(
            f"""SELECT period, coalesce(name, part) AS label, CAST({total} AS DOUBLE) AS amount
            FROM (SELECT * {charged} AND layer = 'energydata')
            SEMI JOIN (FROM accounts WHERE depth = 1) USING (layer, building, sign, part)
            JOIN (SELECT building, model_sign AS sign, node_sign AS part, name FROM energy_nodes)
                USING (building, sign, part)
            GROUP BY period, building, sign, part, name ORDER BY amount DESC LIMIT 40""",
            self.periods,
        )
        (headline,) = self._rows(
            f"""SELECT (SELECT count(*) FROM points) AS points,
                (SELECT avg(completeness) FROM heard WHERE by_day) AS completeness,
                sum(measured_share) / sum(coverage) AS measured FROM servicedata_1d WHERE {during}"""
        )
        return {
            "first": self.first,
            "last": self.last,
            "headline": headline,
            "trees": trees,
            "bills": bills,
            "tenants": self._rows(
                f"""SELECT period, building, tenant_sign, {total} AS amount,
                    sum(amount) FILTER (adjustment) AS adjustments,
                    min(measured_share) AS measured, bool_and(closed) AS closed
                FROM statements WHERE list_contains(?, period) GROUP BY ALL
                ORDER BY period, amount DESC LIMIT {2 * LISTED}""",
                self.periods,
            ),
            "worst": self._rows(
                f"""SELECT building, meter, funcid, name, completeness, short,
                    timezone(lake_zone(), last_time) AS last_heard
                FROM (FROM heard WHERE NOT by_day AND completeness < 1 ORDER BY completeness, building, meter, funcid
                LIMIT {LISTED})
                JOIN points USING (building, meter, funcid) ORDER BY completeness, building, meter, funcid"""
            ),
            "event_counts": self._rows(
                f"SELECT kind, count(*) AS count FROM events WHERE {during} GROUP BY kind ORDER BY 2 DESC, 1"
            ),
            "events": self._rows(
                f"""SELECT local_time, building, meter, funcid, kind, detail FROM events WHERE {during}
                ORDER BY kind IN ('gap', 'conflict'), time_end - time DESC, time, meter LIMIT {LISTED}"""
            ),
            "restatements": self._rows(
                f"""SELECT day, layer, subject, old_value, new_value, change, cause FROM restatements WHERE {during}
                ORDER BY abs(change) DESC LIMIT {LISTED}"""
            ),
            "failures": self._rows(
                f"""SELECT check_name, count(*) FILTER (daily) AS days, arg_max(detail, day) AS detail FROM checks
                WHERE NOT passed AND (NOT daily OR {during}) GROUP BY 1 ORDER BY 1"""
            ),
            "charts": {"trees": trees, "curves": self._curves(trees), "calendar": calendar, "systems": systems},
        }
