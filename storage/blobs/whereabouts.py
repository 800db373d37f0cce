"""The database notes its bucket, so that a new node cannot put objects where no other looks."""

from storage.db.database import Database
from storage.errors import SetupError
from storage.settings import read_setting, write_setting

_BUCKET = "bucket"


async def agree_on_blobs(db: Database, blobs: str | None, *, joins: bool, may_move: bool) -> None:
    """A new data folder that `joins` a store must name its bucket. Any other may name another."""
    # Nodes may reach one bucket by different endpoints.
    ours = blobs.partition("?")[0].rstrip("/") if blobs and blobs.startswith("s3://") else None
    noted = await db.read(read_setting, _BUCKET)
    if joins and noted and noted != ours:
        raise SetupError(
            f"This database keeps its large messages in {noted}. Give that as --blobs. "
            "If they have moved, start once with the old place, and then with the new."
        )
    if may_move and noted != ours:
        await db.write(write_setting, _BUCKET, ours)
