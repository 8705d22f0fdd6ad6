"""The job that takes in and builds, the sensor that starts it, and the schedule that closes each day."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
from meterlake_assets import Meterlake, lake_assets, report, specs
from meterlake_assets.events import reported_version
from meterlake_assets.exports import export_asset, report_asset
from meterlake_assets.lake import RETRY, log_result

from meterlake import MeterlakeError
from meterlake.core.clock import DAY, HOUR, MINUTE
from meterlake.operations import notify
from meterlake.operations.workspace import Workspace
from meterlake.query.graph import Graph
from meterlake_dagster.reloading import reload_location

JOB = "meterlake_run"
TICK_SECONDS = 5
PAUSE_AFTER_FAILURE_SECONDS = 60
QUIET = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}
_UNFINISHED = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]


def _run_job(graph: Graph) -> dg.JobDefinition:
    @dg.op(retry_policy=RETRY)
    def take_in_and_build(context: dg.OpExecutionContext, meterlake: Meterlake) -> Iterator[object]:
        try:
            workspace = meterlake.workspace()
            log_result(context.log, meterlake.project().run())
        except MeterlakeError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        yield from report(context.instance, workspace)
        origin = context.run.remote_job_origin
        if workspace.graph() != graph and not (origin and reload_location(origin.location_name)):
            context.log.warning("The lake has new tables or earlier days. Reload the definitions to see them.")
        yield dg.Output(None)

    @dg.job(
        name=JOB,
        config=QUIET,
        executor_def=dg.in_process_executor,
        description="Takes in every source and builds what is stale.",
    )
    def run() -> None:
        take_in_and_build()

    return run


@dg.op(retry_policy=RETRY)
def maintain(context: dg.OpExecutionContext, meterlake: Meterlake) -> None:
    log_result(context.log, result := meterlake.project().maintain())
    for outcome in result.failed:
        if outcome.check == "checksums":
            raise dg.Failure(outcome.detail, allow_retries=False)


@dg.job(config=QUIET, executor_def=dg.in_process_executor)
def meterlake_maintain() -> None:
    """Verifies checksums, compacts, compresses the archive and expires old versions."""
    maintain()


@dg.run_failure_sensor(default_status=dg.DefaultSensorStatus.RUNNING)
def meterlake_failed_runs(context: dg.RunFailureSensorContext, meterlake: Meterlake) -> None:
    """Tells the project's webhook, if it has one."""
    run = context.dagster_run
    if (settings := meterlake.project().settings).webhook_env:
        notify.post(settings, f"a run of {run.job_name} failed.", failed_run=run.run_id)


def _reason_to_run(context: dg.SensorEvaluationContext, workspace: Workspace) -> str | None:
    snapshot = workspace.snapshot()
    if workspace.has_work():
        return "files or edits are waiting"
    if reported_version(context.instance, workspace) < snapshot.version:
        return "the lake was published to from outside Dagster"
    return "an hour has passed" if workspace.clock() - snapshot.state.clock >= HOUR else None


def _sensor(job: dg.JobDefinition) -> dg.SensorDefinition:
    @dg.sensor(job=job, minimum_interval_seconds=TICK_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING)
    def meterlake_sources(context: dg.SensorEvaluationContext, meterlake: Meterlake) -> dg.RunRequest | dg.SkipReason:
        """Compares the sources with the ledger.

        It keeps no cursor and no run key, so a failed run is simply tried again.
        """
        if context.instance.get_runs_count(dg.RunsFilter(job_name=JOB, statuses=_UNFINISHED)):
            return dg.SkipReason("A run is under way.")
        for last in context.instance.get_run_records(dg.RunsFilter(job_name=JOB), limit=1):
            if last.dagster_run.is_failure and time.time() - (last.end_time or 0) < PAUSE_AFTER_FAILURE_SECONDS:
                return dg.SkipReason("The last run failed. The next one starts within a minute.")
        reason = _reason_to_run(context, meterlake.workspace())
        return dg.RunRequest(tags={"meterlake/reason": reason}) if reason else dg.SkipReason("Nothing is waiting.")

    return meterlake_sources


def definitions_for(folder: str | Path, now: str | None = None) -> dg.Definitions:
    workspace = Workspace(folder, now=now)
    graph, settings = workspace.graph(), workspace.settings
    job, closing = _run_job(graph), settings.settle_after % DAY

    def schedule(name: str, cron: str, about: str, **what: Any) -> dg.ScheduleDefinition:
        running = dg.DefaultScheduleStatus.RUNNING
        return dg.ScheduleDefinition(
            f"meterlake_{name}",
            cron_schedule=cron,
            execution_timezone=settings.timezone,
            default_status=running,
            description=about,
            **what,
        )

    about = "Runs as each day closes, so that its checks are recorded with or without data."
    schedules = [schedule("close_day", f"{closing % HOUR // MINUTE} {closing // HOUR} * * *", about, job=job)]
    schedules.append(schedule("upkeep", settings.maintain_at, "Runs `meterlake maintain`.", job=meterlake_maintain))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # checks with partitions
        assets = [lake_assets(graph), report_asset(graph)]
    for name, export in settings.exports.items():
        label = f"export_{specs.dagster_name(name)}"
        assets.append(export_asset(graph, name, export))
        sending = dg.define_asset_job(f"meterlake_{label}_job", assets[-1:], executor_def=dg.in_process_executor)
        schedules.append(schedule(label, export.schedule, f"Sends the export {name}.", job=sending))
    resources = {"meterlake": Meterlake(folder=str(workspace.folder), now=now)}
    jobs, sensors = [job, meterlake_maintain], [_sensor(job), meterlake_failed_runs]
    return dg.Definitions(assets=assets, jobs=jobs, sensors=sensors, schedules=schedules, resources=resources)
