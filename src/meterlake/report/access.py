"""Limits the report to some buildings, or to some tenants.

The limit is one mechanism: each of the lake's views is hidden behind a filtered view of the same name, so the report's
queries need not know who asks. `check` is the guard behind it.
"""

from dataclasses import dataclass

from meterlake.accounting.records import Tenant
from meterlake.query.reader import Connection
from meterlake.storage.views.catalog import identifier, literal

_FOR_ALL = ("deliveries", "closed_periods", "factors")
"""The tables without a building that stay visible. The report reads them only beside rows that are filtered."""

# A tenant's own points are those that its items read, on the whole days on which no other tenant's item does.
_OWN_POINTS = """
CREATE TABLE own_point AS
WITH RECURSIVE reached AS (
    SELECT building AS place, sign AS tenant, layer, building, sign, part,
        coalesce(time_begin, '-infinity') AS since, coalesce(time_end, 'infinity') AS until
    FROM lake.formulas WHERE layer = 'tenantdata'
    UNION
    SELECT place, tenant, replace(source, 'dial', 'servicedata'), source_building, source_sign, source_part,
        greatest(since, time_begin), least(until, time_end)
    FROM reached JOIN lake.formula_terms USING (layer, building, sign, part)
    WHERE greatest(since, time_begin) < least(until, time_end)
),
read AS (FROM reached WHERE layer = 'servicedata')
SELECT building, sign AS meter, part AS funcid, since, until FROM read AS own
WHERE {is_own} AND NOT EXISTS (
    FROM read AS other
    WHERE (other.building, other.sign, other.part) = (own.building, own.sign, own.part)
        AND (other.place, other.tenant) <> (own.place, own.tenant)
        AND other.since < own.until AND other.until > own.since
)"""
_COLUMNS = """
SELECT table_name, list(column_name) FROM duckdb_columns()
WHERE (database_name, schema_name) = ('lake', 'main') GROUP BY table_name"""


class LeakError(AssertionError):
    """An answer names something that its reader may not see. That is a fault in meterlake."""


@dataclass(frozen=True)
class Access:
    """What a reader may see: by default everything."""

    buildings: frozenset[str] | None = None
    tenants: frozenset[Tenant] = frozenset()
    """If there are any, the reader sees only these tenants, whatever `buildings` says."""

    @property
    def is_whole(self) -> bool:
        return self.buildings is None and not self.tenants

    def sees_building(self, building: str) -> bool:
        """Whether it sees all of a building."""
        return not self.tenants and (self.buildings is None or building in self.buildings)

    def sees_tenant(self, tenant: Tenant) -> bool:
        return tenant in self.tenants or self.sees_building(tenant[0])

    def _is_tenant(self, building: str, sign: str) -> str:
        return " OR ".join(f"({building} = {literal(at)} AND {sign} = {literal(name)})" for at, name in self.tenants)

    def _condition(self, name: str, columns: set[str]) -> str:
        """Which rows of a view are visible. A view that does not say whose its rows are shows none."""
        if "building" not in columns:
            return str(name in _FOR_ALL)
        if not self.tenants:
            return f"building IN ({', '.join(map(literal, self.buildings or ())) or 'NULL'})"
        if columns >= {"meter", "funcid"}:
            end = "CAST(seen.day + INTERVAL 1 MONTH AS DATE)" if name.endswith("_1mo") else "seen.day + 1"
            days = f" AND local_midnight(seen.day) >= own.since AND local_midnight({end}) <= own.until"
            same = "own.building = seen.building AND own.meter = seen.meter AND own.funcid = seen.funcid"
            return f"EXISTS (FROM own_point AS own WHERE {same}{days * ('day' in columns)})"
        if "tenant_sign" in columns:
            return self._is_tenant("building", "tenant_sign")
        if columns >= {"layer", "sign"}:
            return f"layer = 'tenantdata' AND ({self._is_tenant('building', 'sign')})"
        return "false"

    def limit(self, connection: Connection) -> None:
        """Create the filtered views in a connection that looks in `memory` before `lake`."""
        if self.is_whole:
            return
        if self.tenants:
            connection.execute(_OWN_POINTS.format(is_own=f"({self._is_tenant('place', 'tenant')})"))
        statements = (
            f"CREATE VIEW memory.{identifier(name)} WITH (DEFER_BINDING) AS "
            f"FROM lake.main.{identifier(name)} AS seen WHERE {self._condition(name, set(columns))}"
            for name, columns in connection.execute(_COLUMNS).fetchall()
        )
        connection.execute(";".join(statements))

    def check(self, answer: object) -> None:
        """Raises LeakError if any part of an answer is about another building or another tenant."""
        if self.is_whole or not isinstance(answer, dict | list):
            return
        if isinstance(answer, dict) and isinstance(building := answer.get("building"), str) and building:
            layer, sign = answer.get("layer"), answer.get("sign") or answer.get("tenant_sign") or ""
            is_beside_own = layer in ("building", "servicedata", "meters") and building in dict(self.tenants)
            is_own = layer not in ("objectdata", "energydata") and (building, sign) in self.tenants
            if not (self.sees_building(building) or is_own or is_beside_own):
                raise LeakError("The answer is about something that the token may not see")
        for part in answer.values() if isinstance(answer, dict) else answer:
            self.check(part)


EVERYTHING = Access()
