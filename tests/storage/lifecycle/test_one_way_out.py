"""The closed world of destruction: every site is derived from the source, and must be declared.

It cannot see SQL that is put together from fragments, whoever reaches the database or the files
without jmapd, or whether a guard is obeyed on every branch. The tests of holds show the last.
"""

from pathlib import Path
from types import SimpleNamespace

import pytest

from capabilities.holds import lifting
from storage.tables import metadata
from tests.harness.destruction import ANY_TABLE, FILES, OBJECTS, Module

ROOT = Path(__file__).parents[3]
PURGE = "storage/lifecycle/purge.py"

# What destroys content, and the guard that it calls first.
GUARDED = {
    (PURGE, "purge"): ({"items", ANY_TABLE}, "covering_holds"),
    (PURGE, "purge_history"): ({ANY_TABLE}, "is_held"),
    (PURGE, "purge_history_of"): ({"journal", "activities"}, "is_held"),
    (PURGE, "purge_uploads"): ({"uploads"}, "is_held"),
    (PURGE, "purge_sends"): ({"sends", "send_filings"}, "is_held"),
    (PURGE, "purge_account"): ({ANY_TABLE}, "is_held"),
    (PURGE, "_purge_account_row"): ({"accounts", "ledgers", ANY_TABLE}, "is_held"),
    (PURGE, "purge_orphans"): ({OBJECTS}, "standing_holds"),
}
# What needs no guard of its own, and why.
EXCUSED = {
    (PURGE, "_purge_blobs"): ({"blobs", OBJECTS}, "Nothing refers to them any more"),
    (PURGE, "purge_search_entries"): ({"search_texts"}, "Their content is gone"),
    (PURGE, "purge_replaced_object"): ({OBJECTS}, "Another object has the same content"),
    (PURGE, "discard_refused"): ({OBJECTS}, "It never had a row"),
    (PURGE, "delete_objects"): ({OBJECTS}, "It does what the sites above have queued"),
    ("storage/blobs/s3.py", "BucketStore.delete_object"): ({OBJECTS}, "Its callers are sites"),
    ("storage/blobs/resealing.py", "_swap_object"): ({"update blobs"}, "The hash was checked"),
    ("storage/blobs/resealing.py", "correct_generation"): ({"update blobs"}, "Only an index"),
    ("storage/blobs/rotation.py", "retire"): ({"key_generations"}, "It seals nothing"),
    ("storage/backups/loading.py", "_fill"): ({ANY_TABLE}, "The store is empty"),
    ("capabilities/holds/lifting.py", "_lift"): ({"update holds"}, "Its own SQL is the gate"),
}
# Any code may delete from these.
NOT_CONTENT = {
    *("addresses", "domain_names", "dkim_keys", "group_members", "former_members"),
    *("domains", "mailing_lists", "roles", "tenants"),
    *("credentials", "sign_in_failures", "forwards"),
    *("alert_clocks", "fired_alerts", "event_notifications"),
    *("shares", "share_notifications", "identities", "file_locks"),
    *("mailboxes", "placements", "scripts", "sieve_marks", "annotations", "subscribed_names"),
    *("push_subscriptions", "push_rates", "changes", "member_names", "imports", "collections"),
    *("connected_accounts", "alert_cursors", "pending_sign_ins"),
    *("copied_folders", "copied_messages", "copied_scripts"),
    *("tasks", "pauses", "search_queue", "search_index", "search_index_segments", "sqlite_stat1"),
}
REMOVE_FILES = {
    "storage/blobs/objects.py": "An object that was half written, or that a site deletes",
    "storage/backups/folder.py": "Old backups, on request",
    "storage/durable.py": "A file that was half written",
    "storage/spool.py": "Spool files",
    "storage/store.py": "Spool folders",
    "capabilities/mail/ingest.py": "A spool file",
    "capabilities/submission/outbox.py": "A spool file",
    "jmapd/cli/export.py": "An export that was cut short",
    "jmapd/cli/location.py": "store.json",
    "jmapd/cli/presence.py": "endpoints.json, and the marks of servers that have ended",
    "jmapd/ports.py": "endpoints.json",
}
WATCHED_UPDATES = {"update blobs", "update holds", "update hold_approvals"}


@pytest.fixture(scope="module")
def world():
    paths = (
        path for top in ("storage", "capabilities", "jmapd") for path in (ROOT / top).rglob("*.py")
    )
    return dict(derived(str(path.relative_to(ROOT)), path.read_text()) for path in paths)


def derived(path, source):
    module = Module(path, source)
    return path, (module, set(module.sites()))


def breaches(world):
    declared = {(*at, t) for at, (targets, _) in (GUARDED | EXCUSED).items() for t in targets}
    sites = {
        site
        for _, its in world.values()
        for site in its
        if not site.target.startswith("update ") or site.target in WATCHED_UPDATES
    }
    for site in sorted(sites - declared):
        if site.path.startswith("storage/migrations/"):
            yield f"in a migration, where no hold is consulted: {' '.join(site)}"
        elif site.target not in NOT_CONTENT and not (
            site.target == FILES and site.path in REMOVE_FILES
        ):
            yield f"undeclared: {' '.join(site)}"
    stale = [" ".join(site) for site in declared - sites]
    stale += NOT_CONTENT - {site.target for site in sites}
    stale += REMOVE_FILES.keys() - {site.path for site in sites if site.target == FILES}
    yield from (f"declared, but gone: {each}" for each in sorted(stale))
    for path, function in GUARDED.keys() & {site[:2] for site in sites}:
        if not world[path][0].calls_first(function, guard := GUARDED[path, function][1]):
            yield f"unguarded: {function} does not call {guard} first"


def test_every_site_is_declared_and_those_with_content_are_guarded(world):
    assert list(breaches(world)) == []


def test_content_is_never_declared_away_or_deleted_by_cascade():
    for name, table in metadata.tables.items():
        assert not (name in NOT_CONTENT and table.info.keys() & {"of_content", "holds_blob"}), name
        assert name in NOT_CONTENT or not any(key.ondelete for key in table.foreign_keys), name


def with_function(world, path, body):
    source = (ROOT / path).read_text()
    imports = "from sqlalchemy import delete as drop\nfrom storage.tables.items import blobs as b"
    return world | dict([derived(path, f"{source}\n{imports}\ndef added(tx):\n    {body}\n")])


@pytest.mark.parametrize(
    ("body", "target"),
    [
        ("tx.execute(drop(b))", "blobs"),
        ("b.delete()", "blobs"),
        ("sqlalchemy.delete(tables.items)", "items"),
        ("for t in tables.tasks, tables.journal: drop(t)", "journal"),
        ("t = b; drop(t)", "blobs"),
        ("for t in every_table: drop(t)", ANY_TABLE),
        ("text('delete from contents')", "contents"),
        ("text(f'DELETE FROM {name}')", ANY_TABLE),
        ("text('TRUNCATE items')", "items"),
        ("store.objects.delete_object(name)", OBJECTS),
        ("add_task(tx, purge.DELETE_OBJECTS, names)", OBJECTS),
        ("shutil.rmtree(data / 'blobs')", FILES),
        ("os.remove(path)", FILES),
        ("drop(tables.vacations)", "vacations"),
        ("update(b).values(data=None)", "update blobs"),
        ("drop(holds)", "holds"),
        ("update(holds).values(to_date=0)", "update holds"),
        ("text('UPDATE holds SET to_date = 0')", "update holds"),
    ],
)
def test_it_fails_when_a_site_is_added(world, body, target):
    for path in "capabilities/mail/emptying.py", PURGE:
        added = set(breaches(with_function(world, path, body))) - set(breaches(world))
        assert added == {f"undeclared: {path} added {target}"}


def test_it_fails_when_a_migration_deletes_anything(world):
    path = "storage/migrations/env.py"
    added = set(breaches(with_function(world, path, "op.execute('DELETE FROM tasks')")))
    assert f"in a migration, where no hold is consulted: {path} added tasks" in added


@pytest.mark.parametrize(
    ("before", "after", "breach"),
    [
        ("held = covering_holds(", "held = {}  # covering_holds(", "unguarded: purge "),
        ("not names or standing_holds(tx)", "not names", "unguarded: purge_orphans "),
        ("is_deleted or is_held(tx, account_id)", "is_deleted", "unguarded: _purge_account_row "),
        ("    held = covering_holds(", "    _DROP_ITEMS\n    covering_holds(", "unguarded: purge "),
        ("tx.execute(delete(uploads).where(*these))", "pass", "declared, but gone"),
    ],
)
def test_it_fails_when_a_guard_or_a_site_is_taken_away(world, before, after, breach):
    source = (ROOT / PURGE).read_text()
    assert before in source
    changed = world | dict([derived(PURGE, source.replace(before, after))])
    assert any(each.startswith(breach) for each in set(breaches(changed)) - set(breaches(world)))


def test_the_one_change_to_a_hold_carries_both_gates_in_its_own_sql():
    statements = []
    lifting._lift(SimpleNamespace(execute=statements.append, now=1), SimpleNamespace(id=1))
    [sql] = (str(each.compile(compile_kwargs={"literal_binds": True})) for each in statements)
    sets, _, conditions = sql.partition(" WHERE ")
    assert sets.startswith(
        "UPDATE holds SET lifted_at=1, lifted_reason=hold_lifts.reason, lift_id=hold_lifts.id FROM"
    )
    gates = {"holds.lifted_at IS NULL", "hold_lifts.state = 'approved'"}
    assert gates <= set(conditions.split(" AND "))
