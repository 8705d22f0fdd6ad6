"""Clients, tokens, control commands and the page's actions, in SQLite or in a Postgres that several servers share."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from meterlake.config.settings import Settings, check_name
from meterlake.core import clock
from meterlake.core.errors import SettingsError, UsageError
from meterlake.core.json import Json
from meterlake.registry.declarations import master_table
from meterlake.storage.schema import Row

FILE = "service.sqlite"
EVERY = "*"
MOST_WAITING = 20
"""Applications of one client."""
_PLAIN_SCOPES = ("admin", "read", "write", "report", "act", "control", "metrics", "apply")
SCOPES = f"{', '.join(_PLAIN_SCOPES)}, tenant:BUILDING/TENANT, master:TYPE, table:NAME or folder:DIR_ID"

_schema = sa.MetaData()
_clients = sa.Table(
    "meterlake_clients",
    _schema,
    sa.Column("client_id", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("buildings", sa.JSON, nullable=False),
    sa.Column("regions", sa.JSON, nullable=False),
)
_tokens = sa.Table(
    "meterlake_tokens",
    _schema,
    sa.Column("token_id", sa.Text, primary_key=True),
    sa.Column("sha256", sa.Text, nullable=False, unique=True),
    sa.Column("client_id", sa.Text, sa.ForeignKey(_clients.c.client_id), nullable=False),
    sa.Column("scopes", sa.JSON, nullable=False),
    sa.Column("issued_at", sa.BigInteger, nullable=False),
    sa.Column("revoked_at", sa.BigInteger),
)
_token_places = sa.Table(
    "meterlake_token_places",
    _schema,
    sa.Column("token_id", sa.Text, sa.ForeignKey(_tokens.c.token_id), primary_key=True),
    sa.Column("buildings", sa.JSON(none_as_null=True)),
    sa.Column("regions", sa.JSON(none_as_null=True)),
)
"""The buildings and regions that a token has in place of its client's. Null stands for the client's."""
APPLICATIONS = sa.Table(
    "meterlake_applications",
    _schema,
    sa.Column("token_id", sa.Text, sa.ForeignKey(_tokens.c.token_id), primary_key=True),
    *(sa.Column(name, sa.Text) for name in ("client_id", "status", "reason", "decided_by", "note")),
    *(sa.Column(name, sa.BigInteger) for name in ("applied_at", "decided_at")),
)
"""A token that has been applied for is stored as revoked until it is approved."""
COMMANDS = sa.Table(
    "meterlake_commands",
    _schema,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    *(sa.Column(name, sa.Text) for name in ("client_id", "token_id", "building", "meter", "funcid", "data", "status")),
    sa.Column("detail", sa.Text),
    *(sa.Column(name, sa.BigInteger) for name in ("requested_at", "expires_at", "answered_at")),
)
ACTIONS = sa.Table(
    "meterlake_actions",
    _schema,
    sa.Column("number", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("client_id", "action")),
    sa.Column("acted_at", sa.BigInteger, nullable=False),
    *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("about", "buildings", "undo")),
    sa.Column("is_undone", sa.Boolean, nullable=False),
)
"""What has been done on the report's page."""


@dataclass(frozen=True)
class Grant:
    """What a token lets its bearer do."""

    token_id: str
    client_id: str
    role: str
    scopes: list[str]
    buildings: list[str]
    regions: list[str]

    @property
    def is_admin(self) -> bool:
        return self.role == "administrator" and "admin" in self.scopes

    @property
    def tenants(self) -> list[tuple[str, str]]:
        """The building and sign of each tenant that its scopes name."""
        named = (scope.removeprefix("tenant:").partition("/") for scope in self.scopes if scope.startswith("tenant:"))
        return [(building, sign) for building, _, sign in named]

    def has(self, scope: str) -> bool:
        """Control is a right of its own, which not even an administrator has without asking."""
        return self.is_admin if scope == "admin" else scope in self.scopes or (self.is_admin and scope != "control")

    def sees(self, name: str, among: list[str]) -> bool:
        return self.is_admin or EVERY in among or name in among


def _scope(text: str) -> str:
    kind, _, name = text.partition(":")
    with suppress(ValueError):
        if kind == "master":
            return f"master:{master_table(name)}"
        if kind == "tenant" and re.fullmatch(r"[^/\x00-\x1f]+/[^\x00-\x1f]+", name):
            return text
        if text in _PLAIN_SCOPES or (kind in ("table", "folder") and re.fullmatch(r"[\w-]+", name)):
            return text.lower() if kind == "table" else text
    raise UsageError(f'"{text}" is not a scope', "", f"Use {SCOPES}.")


def _digest(token: str) -> str:
    """Tokens are random and long, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(token.encode("utf-8", "replace")).hexdigest()


def _places() -> list[sa.Label]:
    return [sa.func.coalesce(_token_places.c[one], _clients.c[one]).label(one) for one in ("buildings", "regions")]


class ServiceDatabase:
    def __init__(self, settings: Settings) -> None:
        if url := settings.serve.database:
            self.engine = sa.create_engine(url.replace(":", "+psycopg:", 1), pool_pre_ping=True, hide_parameters=True)
        else:
            (settings.folder / FILE).touch(0o600)
            place = sa.URL.create("sqlite", database=str(settings.folder / FILE))
            self.engine = sa.create_engine(place, connect_args={"timeout": 30}, hide_parameters=True)
        try:
            with self.engine.begin() as connection:
                # The lock keeps a server and a command that start together from both making the tables.
                lock = "SELECT pg_advisory_xact_lock(hashtext('meterlake'))" if url else "BEGIN IMMEDIATE"
                connection.execute(sa.text(lock))
                _schema.create_all(connection)
        except sa.exc.DBAPIError as error:
            cause = f"The service's database cannot be opened: {error.orig}"
            raise SettingsError(cause, url or FILE, "Check database in [serve], and PGPASSWORD.") from error

    def run(self, statement: sa.Executable) -> list[Row]:
        with self.engine.begin() as connection:
            result = connection.execute(statement)
            return [dict(row) for row in result.mappings()] if result.returns_rows else []

    def save_client(
        self,
        client_id: str,
        *,
        role: str | None = None,
        buildings: Sequence[str] | None = None,
        regions: Sequence[str] | None = None,
    ) -> Row:
        """Create a client, or change what is given, for all of its tokens.

        A new one is a user with no building and no region.
        """
        given = {"role": role, "buildings": buildings, "regions": regions, "client_id": check_name(client_id)}
        with suppress(sa.exc.IntegrityError):
            self.run(_clients.insert().values(client_id=client_id, role="user", buildings=[], regions=[]))
        changes = {name: value for name, value in given.items() if value is not None}
        this_client = _clients.c.client_id == client_id
        its_tokens = _token_places.c.token_id.in_(sa.select(_tokens.c.token_id).where(_tokens.c.client_id == client_id))
        with self.engine.begin() as connection:
            if overruled := dict.fromkeys(changes.keys() & {"buildings", "regions"}):
                connection.execute(_token_places.update().where(its_tokens).values(overruled))
            saved = connection.execute(_clients.update().where(this_client).values(changes).returning(_clients))
            return dict(saved.mappings().one())

    def enrol(
        self, client_id: str, scopes: Sequence[str], buildings: Sequence[str] | None, regions: Sequence[str] | None
    ) -> dict[str, Json]:
        """Issue a token, creating the client if need be. The places of tokens that are in use stay as they are."""
        role = "administrator" if "admin" in list(map(_scope, scopes)) else None
        if any(grant.client_id == client_id for grant in self.tokens()):
            self.save_client(client_id, role=role)
            return self.issue(client_id, scopes, buildings=buildings, regions=regions)
        self.save_client(client_id, role=role, buildings=buildings, regions=regions)
        return self.issue(client_id, scopes)

    def issue(
        self,
        client_id: str,
        scopes: Sequence[str],
        *,
        buildings: Sequence[str] | None = None,
        regions: Sequence[str] | None = None,
        application: str | None = None,
    ) -> dict[str, Json]:
        """The token is in the answer, and nowhere else. Buildings and regions are its client's unless given.

        With the reason of an `application`, it does not work until that is approved.
        """
        wanted = sorted(set(map(_scope, scopes)))
        client = self.run(_clients.select().where(_clients.c.client_id == client_id))
        if not client or not wanted:
            raise UsageError("A token needs a client that exists, and a scope", "", f"The scopes: {SCOPES}.")
        if "admin" in wanted and client[0]["role"] != "administrator":
            raise UsageError(f"{client_id} is not an administrator", "", "Change its role first.")
        token, record = f"mlk_{secrets.token_urlsafe(32)}", {"token_id": secrets.token_hex(6), "client_id": client_id}
        now = clock.current()
        times = {"issued_at": now, "revoked_at": None if application is None else now}
        with self.engine.begin() as connection:
            connection.execute(_tokens.insert().values(**record, **times, scopes=wanted, sha256=_digest(token)))
            if application is not None:
                connection.execute(
                    APPLICATIONS.insert().values(**record, status="waiting", reason=application, applied_at=now)
                )
            connection.execute(
                _token_places.insert().values(token_id=record["token_id"], buildings=buildings, regions=regions)
            )
        return record | {"scopes": wanted, "token": token}

    def apply(
        self, client_id: str, scopes: list[str], buildings: list[str] | None, regions: list[str] | None, reason: str
    ) -> dict[str, Json]:
        if "admin" in scopes:
            raise UsageError("The scope admin cannot be applied for", "", "Ask an administrator to issue it.")
        waiting = self.applications(APPLICATIONS.c.client_id == client_id, APPLICATIONS.c.status == "waiting")
        if len(waiting) >= MOST_WAITING:
            raise UsageError(f"{client_id} has {len(waiting)} applications waiting", "", "Have those decided first.")
        return self.issue(client_id, scopes, buildings=buildings, regions=regions, application=reason) | {
            "status": "waiting"
        }

    def applications(self, *conditions: sa.ColumnElement[bool]) -> list[Row]:
        """The newest first, each with what its token would allow."""
        source = APPLICATIONS.join(_tokens).join(_clients).outerjoin(_token_places)
        query = sa.select(APPLICATIONS, _tokens.c.scopes, *_places()).select_from(source).where(*conditions)
        return self.run(query.order_by(APPLICATIONS.c.applied_at.desc()).limit(10_000))

    def decide(self, token_id: str, is_approved: bool, by: str, note: str = "") -> None:
        """Approve or reject the application for a token."""
        waiting = APPLICATIONS.update().where(APPLICATIONS.c.token_id == token_id, APPLICATIONS.c.status == "waiting")
        status = "approved" if is_approved else "rejected"
        with self.engine.begin() as connection:
            decision = waiting.values(status=status, decided_by=by, note=note, decided_at=clock.current())
            if not connection.execute(decision).rowcount:
                raise UsageError(f'No application waits under the id "{token_id}"', "", "`meterlake token` lists them.")
            if is_approved:
                connection.execute(_tokens.update().where(_tokens.c.token_id == token_id).values(revoked_at=None))

    def revoke(self, token_id: str) -> None:
        update = _tokens.update().where(_tokens.c.token_id == token_id)
        if not self.run(update.values(revoked_at=clock.current()).returning(_tokens.c.token_id)):
            raise UsageError(f'There is no token with the id "{token_id}"', "", "`meterlake token` lists them.")

    def _grants(self) -> sa.Select:
        columns = _tokens.c.token_id, _tokens.c.scopes, _clients.c.client_id, _clients.c.role, *_places()
        source = _tokens.join(_clients).outerjoin(_token_places)
        return sa.select(*columns).select_from(source).where(_tokens.c.revoked_at.is_(None))

    def tokens(self) -> list[Grant]:
        return [Grant(**row) for row in self.run(self._grants().order_by(_tokens.c.issued_at))]

    def grant(self, token: str) -> Grant | None:
        return next((Grant(**row) for row in self.run(self._grants().where(_tokens.c.sha256 == _digest(token)))), None)
