"""What `meterlake demo` prints once it has run."""

from meterlake.cli import text
from meterlake.core.results import Result
from meterlake.demo import DAYS
from meterlake.project import Project


def tour(project: Project, result: Result, command: str) -> str:
    """What the demo found, and what to try next."""
    with project.connect() as connection:
        tree = connection.execute(
            """SELECT name, round(sum(data_value)), round(100 * sum(measured_share) / sum(coverage), 1)
            FROM energydata_1d JOIN energy_nodes USING (building, model_sign, node_sign)
            WHERE coalesce(parent, '01000') = '01000' AND day > (SELECT max(day) FROM energydata_1d) - ?
            GROUP BY node_sign, name ORDER BY node_sign LIKE '%.%', node_sign""",
            [DAYS],
        ).fetchall()
        events = connection.execute("SELECT kind, count(*) FROM events GROUP BY 1 ORDER BY 1").fetchall()
        ((day,),) = connection.execute("SELECT day FROM events WHERE kind = 'swap'").fetchall()
        bills = connection.execute(
            "SELECT tenant_sign, CAST(sum(amount) AS DOUBLE) FROM statements GROUP BY 1 ORDER BY 1"
        ).fetchall()
        ((days, saved, uncertainty, money),) = connection.execute(
            """SELECT sum(days), sum(savings), arg_max(uncertainty_to_date, month), sum(cost_savings)
            FROM baseline_savings"""
        ).fetchall()
        anomalies = connection.execute(
            "SELECT meter, kind, day, last_day, round(at_stake), unit FROM anomalies ORDER BY day"
        ).fetchall()
    steps = (
        ("report", "use, cost and carbon in one page, and the tenants' statements; add --serve to see it live"),
        ("ui", "the Dagster UI"),
        (f"explain energydata_1d LN electricity 01B00 {day}", "one figure, down to file and line"),
        ('sql "SELECT meter, local_time, kind, detail FROM events"', "any DuckDB query"),
        ('sql "FROM month_forecast"', "what this month is expected to use and cost"),
        (f"replay {result.rejected[0].delivery_id} --accept", "load the short file after all"),
    )
    return "\n".join(
        [
            f"\nElectricity over {DAYS} days:",
            text.table(("", "kWh", "% measured"), tree),
            "",
            text.table(("Tenant", project.settings.currency), bills),
            f"\nIn {days} days, new lamps saved {saved:,.0f} ± {uncertainty:,.0f} kWh and {money:,.0f} "
            f"{project.settings.currency}, with the weather taken out.",
            "\nAnomalies, among them a water leak at night:",
            text.table(("Meter", "Kind", "From", "To", "At stake", ""), anomalies),
            "\nThe short file was refused on purpose. No usage was lost with it, or in the outages: "
            "the registers carry it.",
            f"Found and handled: {', '.join(text.counted(count, kind) for kind, count in events)}.",
            "\nTry next:",
            *(f"  {command} {arguments}\n      {about}" for arguments, about in steps),
        ]
    )
