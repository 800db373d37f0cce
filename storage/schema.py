"""The schema's version: set up an empty database, migrate an old one, refuse any other."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from storage.db.database import Database
from storage.errors import SetupError

MIGRATIONS = Path(__file__).with_name("migrations")
# Revisions are numbered, so a current schema is recognised without loading Alembic.
REVISIONS = sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()


async def has_schema(db: Database) -> bool:
    return await db.read(lambda tx: _revision(tx.connection)) is not None


async def upgrade(db: Database, revision: str = "head") -> None:
    def change(connection: Connection) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, revision)

    await db.alter(change)


async def ensure_schema(db: Database, *, migrate: bool, set_up: bool = True) -> None:
    found = await db.read(lambda tx: _revision(tx.connection))
    ours = REVISIONS[-1]
    if found == ours:
        return
    if found is None and not set_up:
        raise SetupError("There is no store in the database: it is empty. Check which is named.")
    if found is not None:
        if found not in REVISIONS:
            raise SetupError(
                f"This data has schema {found}, from a newer release of jmapd; this release "
                f"knows up to {ours}. Nothing was changed. Run the newer release."
            )
        if not migrate:
            raise SetupError(
                f"This data has schema {found}, and this release needs {ours}. "
                "Run `jmapd upgrade`, or start `jmapd serve`."
            )
        await db.snapshot(f"before-{ours}")
    await upgrade(db)
