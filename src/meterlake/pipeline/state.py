"""Compares the facts that a lake was built with against those of the project now.

This module imports no heavy library, so that a run with nothing to do is quick.
"""

import hashlib
from dataclasses import replace

from meterlake.config.settings import Settings
from meterlake.core.clock import GRIDS, MINUTE, SECOND
from meterlake.models import files, outside
from meterlake.pipeline import rules_version
from meterlake.registry import folder
from meterlake.storage.log import Snapshot
from meterlake.storage.state import LakeState, ProjectFacts, rules_name


def wanted(settings: Settings, now: int) -> ProjectFacts:
    """The facts that a build would record now.

    The lake's clock moves in steps, so that between two steps a run with no new files has nothing to do.
    """
    step = min(GRIDS[settings.grid], 15 * MINUTE)
    return ProjectFacts(
        timezone=settings.timezone,
        grid=settings.grid,
        auto_grid=settings.auto_grid,
        completeness=settings.completeness,
        completeness_blocks=settings.completeness_blocks,
        billing_day=settings.billing_day,
        fresh_seconds=(settings.fresh_within or 0) // SECOND,
        regions=list(settings.regions),
        senders={
            name: source.every // SECOND for name, source in settings.sources.items() if source.every and source.load
        },
        clock=now - now % step,
        registry_digest=folder.current_digest(settings),
        schedules_digest=hashlib.sha256(
            repr(
                (
                    settings.exports,
                    settings.settle_after,
                    settings.fresh_within,
                    settings.maintain_at,
                    settings.currency,
                )
            ).encode()
        ).hexdigest()[:16],
        builtin_digest=files.built_in_digest(),
        rules_version=rules_version.VERSION,
        user_models_digest=folder.digest(files.user_model_paths(settings.folder)),
    )


def current_rules() -> str:
    return rules_name(rules_version.VERSION, files.built_in_digest())


def has_other_rules(snapshot: Snapshot) -> bool:
    """Whether another release computed these figures, by rules or SQL that are not this one's."""
    return bool(snapshot.version) and snapshot.state.rules != current_rules()


def _are_outside_files_edited(state: LakeState, settings: Settings) -> bool:
    """Whether a module or file that the user's models or checks read has changed, or was never noted."""
    if state.outside_inputs is None:
        return bool(state.user_tables or state.user_checks)
    return any(outside.has_changed(settings.folder, inputs) for inputs in state.outside_inputs.values())


def is_settled(snapshot: Snapshot, settings: Settings, now: int) -> bool:
    """Whether a build without new files would change nothing."""
    state = snapshot.state
    if not state.settled or state.models_lag or state != state.with_facts(wanted(settings, now)):
        return False
    is_watched = not any(inputs.unwatched for inputs in (state.outside_inputs or {}).values())
    return is_watched and not _are_outside_files_edited(state, settings)


def is_edited(snapshot: Snapshot, settings: Settings) -> bool:
    """Whether the settings, registry or models, or the files that those read, differ from the last build's."""
    state = snapshot.state
    facts = replace(wanted(settings, 0), clock=state.clock)
    return state != state.with_facts(facts) or _are_outside_files_edited(state, settings)
