"""A folder of backups. They share whatever has not changed between them.

backups/ID.json   the manifest. It is written last, so a backup that has one is whole
backups/ID.files  the name and length of each file below that the backup uses
rows/             runs of rows, sealed, and named by a keyed hash of what they hold
objects/          large blobs, as the blob store has them
"""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from storage.blobs.keys import Wrapped
from storage.durable import drafted, locked, make_folder, sync_folder
from storage.errors import Damaged, Refusal, SetupError

FORMAT = 1
ROWS = "rows"
OBJECTS = "objects"
_MANIFESTS = "backups"
_MARK = "jmapd-backups.txt"
_ABOUT = b"This folder is written by `jmapd backup create`. Keep nothing else in it.\n"


class Run(msgspec.Struct, frozen=True, array_like=True):
    name: str
    accounts: tuple[int, int] | None
    """The first and the last, in a table that is keyed by account."""


class Sealing(msgspec.Struct, frozen=True, array_like=True):
    series: str
    identity: str
    """A format over the columns of the row."""


class Dump(msgspec.Struct, omit_defaults=True):
    """A table as its release had it, which no later one needs to know in order to verify it."""

    columns: list[str]
    sealed: dict[str, Sealing]
    runs: list[Run] = []
    counter: int | None = None
    """The last id that a server-wide table handed out."""


class Manifest(msgspec.Struct, kw_only=True, rename="camel", omit_defaults=True):
    """A field that is added needs a default, which leaves the signatures of older ones valid."""

    format: int
    id: str
    created_at: int
    schema: str
    was_serving: bool
    master_key: str
    """The fingerprint of the key that wraps `keys`."""
    keys: list[Wrapped]
    settings: bytes
    """The operator's file, sealed."""
    tables: dict[str, Dump] = {}
    """Each after those that it refers to."""
    size: int = 0
    files_sha256: str = ""
    signature: bytes = b""


class _Versioned(msgspec.Struct):
    format: int


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def ids(self) -> list[str]:
        """Oldest first."""
        return sorted(each.stem for each in (self.path / _MANIFESTS).glob("[0-9]*.json"))

    def manifest_file(self, id_: str) -> Path:
        return self.path / _MANIFESTS / f"{id_}.json"

    def list_file(self, id_: str) -> Path:
        return self.path / _MANIFESTS / f"{id_}.files"

    def manifest(self, id_: str | None = None) -> Manifest:
        """That of the newest backup, unless one is named."""
        if not (ids := self.ids()):
            raise Refusal("notFound", f"There is no backup in {self.path}")
        if (id_ := id_.strip().upper() if id_ else ids[-1]) not in ids:
            raise Refusal("notFound", f"There is no backup {id_[:64]} in {self.path}")
        data = self.manifest_file(id_).read_bytes()
        try:
            if msgspec.json.decode(data, type=_Versioned).format > FORMAT:
                raise SetupError(f"The backup {id_} is from a newer release of jmapd. Run that.")
            manifest = msgspec.json.decode(data, type=Manifest)
        except (msgspec.DecodeError, UnicodeError):
            manifest = None
        if manifest is None or manifest.id != id_ or not manifest.keys:
            raise Damaged(f"The manifest {self.manifest_file(id_)} is damaged")
        return manifest

    def files(self, id_: str) -> Iterator[tuple[str, int]]:
        with self.list_file(id_).open() as lines:
            for line in lines:
                name, length = line.split()
                yield name, int(length)

    def list_digest(self, id_: str) -> str:
        with self.list_file(id_).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def check_list(self, manifest: Manifest) -> None:
        path = self.list_file(manifest.id)
        if not path.exists() or self.list_digest(manifest.id) != manifest.files_sha256:
            raise Damaged(f"The list {path} is missing or damaged")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For one writer at a time. A folder that has anything else in it is refused."""
        make_folder(self.path)
        if not (self.path / _MARK).exists():
            if any(not each.name.startswith((".", "lost+found")) for each in self.path.iterdir()):
                raise Refusal("conflict", f"{self.path} is not empty, and holds no backups")
            with drafted(self.path / _MARK) as file:
                file.write(_ABOUT)
        make_folder(self.path / _MANIFESTS)
        with self._locked(self.path / _MANIFESTS, fcntl.LOCK_EX, "being written"):
            yield

    @contextmanager
    def reading(self, id_: str | None) -> Iterator[Manifest]:
        self.manifest(id_)
        with self._locked(self.path, fcntl.LOCK_SH, "being pruned"):
            yield self.manifest(id_)

    @contextmanager
    def _locked(self, folder: Path, mode: int, busy: str) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(folder, mode | fcntl.LOCK_NB))
            except BlockingIOError:
                raise Refusal("conflict", f"A backup in {self.path} is {busy}") from None
            yield

    def prune(self, keep: int, held_until: int | None) -> tuple[list[str], list[str]]:
        """While `writing`, drop all but the newest backups, and those taken by `held_until`.

        Return those that were dropped, and those that only `held_until` kept.
        """
        with self._locked(self.path, fcntl.LOCK_EX, "being read"):
            ids = self.ids()
            older = ids[:-keep]
            held = [i for i in older if held_until and self.manifest(i).created_at <= held_until]
            dropped = [id_ for id_ in older if id_ not in held]
            used: set[str] = set()
            for id_ in held + ids[-keep:]:
                self.check_list(self.manifest(id_))
                used.update(name for name, _ in self.files(id_))
                used.update(f"{_MANIFESTS}/{id_}.{suffix}" for suffix in ("json", "files"))
            # The manifests go first, so that an interruption leaves no backup half there.
            for id_ in dropped:
                self.manifest_file(id_).unlink()
            sync_folder(self.path / _MANIFESTS)
            for part in _MANIFESTS, ROWS, OBJECTS:
                for path in (self.path / part).rglob("*"):
                    if path.is_file() and path.relative_to(self.path).as_posix() not in used:
                        path.unlink()
            return dropped, held
