"""`jmapd archive list`, `restore` and `destroy`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from capabilities.admin.cleanup import delete_purged_objects
from capabilities.core.sizes import show_size
from capabilities.core.wire import Json
from capabilities.recovery.archive import Archive
from capabilities.recovery.placing import DEFAULTS, Wishes
from jmapd.cli import archive_import, archive_usage
from jmapd.cli.activity import activity_number, period
from jmapd.cli.command import Shell, UserName, Yes, command, confirm
from jmapd.cli.naming import account_named
from jmapd.cli.output import print_json, print_table, progress, say, warn
from jmapd.values import counted, show_date, show_duration
from storage.db.database import CHUNK
from storage.errors import Refusal, SetupError
from storage.settings import destruction_delay, item_retention

app = typer.Typer()
app.add_typer(archive_usage.app)
app.add_typer(archive_import.app)

Named = Annotated[
    list[str] | None, typer.Argument(metavar="[ID]...", help="Items, as `archive list` names them.")
]
All = Annotated[bool, typer.Option("--all", help="Every item that the other options leave.")]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="Deleted since: 2026-03-14, '2h ago'.")
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Deleted before this time, or on this day.")
]
Text = Annotated[
    str | None, typer.Option(metavar="WORDS", help="In the sender, the subject or the body.")
]
Versions = Annotated[
    bool, typer.Option("--versions", help="What edits replaced, instead of what was deleted.")
]
Held = Annotated[
    bool, typer.Option("--held", help="What only a legal hold or a delay keeps, instead.")
]
Drafts = Annotated[bool, typer.Option("--drafts", help="Also the autosaves before a draft's last.")]
Activity = Annotated[
    str | None, typer.Option(metavar="ID", help="Deleted by this one of `activity list`.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the items, and change nothing.")]


async def _select(
    shell: Shell,
    user: str,
    named: list[str] | None,
    since: str | None,
    until: str | None,
    text: str | None,
    versions: bool,
    held: bool,
    drafts: bool,
    activity: str | None,
) -> tuple[Archive, Sequence[int]]:
    start, end = period(since, until, shell.services.store.now())
    # An unset shell variable must not select everything.
    if text is not None and not text.strip():
        raise SetupError("--text is empty")
    account_id = await shell.db.read(account_named, user)
    archive = Archive(shell.services, shell.actor, account_id)
    activity_id = None if activity is None else activity_number(account_id, user, activity)
    with progress("Searching"):
        found = await archive.select(
            since=start,
            until=end,
            text=text,
            versions=None if named else versions,
            held=held,
            drafts=drafts or bool(named),
            activity_id=activity_id,
        )
    if not named:
        return archive, found
    wanted = {name: archive.ids.decode(name.strip().capitalize()) for name in named}
    present = set(await archive.select(versions=None, held=held, drafts=True))
    if absent := [name for name, id_ in wanted.items() if id_ not in present]:
        some = ", ".join(map(repr, absent[:10]))
        raise Refusal("notFound", f"Nothing was done: the archive of {user} has no item {some}")
    chosen = set(wanted.values())
    return archive, [id_ for id_ in found if id_ in chosen]


def _require_choice(everything: bool, *choices: object) -> None:
    if not everything and all(choice is None for choice in choices):
        raise SetupError(
            "Choose items with --all, --since, --until, --text, --activity or their ids"
        )


async def _describe(archive: Archive, ids: Sequence[int]) -> list[Json]:
    items = []
    with progress("Reading", len(ids)) as advance:
        for at in range(0, len(ids), CHUNK):
            items += await archive.describe(ids[at : at + CHUNK])
            advance(CHUNK)
    return items


def _print_items(shell: Shell, items: list[Json]) -> None:
    def what(item: Json) -> str:
        noun = shell.services.registry.reversers[item["@type"]].noun
        noun = "folder" if item.get("nodeType") == "Directory" else noun
        noun = "autosave" if item["isSuperseded"] else noun
        return f"{noun} version" if item["isVersion"] else noun

    def cut(text: str, length: int) -> str:
        return text if len(text) <= length else f"{text[: length - 1]}…"

    rows = [
        (
            item["id"],
            show_date(item["archivedAt"]),
            show_date(item["archivedUntil"]),
            show_size(item["size"]) if "size" in item else "",
            what(item),
            cut(", ".join(item["folders"]), 24),
            cut(item.get("from") or "", 32),
            cut(item.get("subject") or item.get("name") or item.get("title") or "", 120),
        )
        for item in items
    ]
    if rows:
        when = "REPLACED" if all(item["isVersion"] for item in items) else "DELETED"
        headings = "ID", when, "KEPT UNTIL", "SIZE", "KIND", "WAS IN", "FROM", "SUBJECT OR NAME"
        print_table(headings, rows)


async def _rehearse(shell: Shell, archive: Archive, ids: Sequence[int], verb: str) -> None:
    items = await _describe(archive, ids)
    if not shell.json:
        _print_items(shell, items)
    would = f"Would {verb} {counted(len(items), 'item')}. Nothing was changed."
    shell.report({"dryRun": True, "count": len(items), "items": items}, would)


async def _act(
    shell: Shell, archive: Archive, ids: Sequence[int], *, destroy: bool, wishes: Wishes = DEFAULTS
) -> None:
    work = archive.destroy if destroy else partial(archive.restore, wishes=wishes)
    done = "destroyed" if destroy else "restored"
    with progress("Destroying" if destroy else "Restoring", len(ids)) as advance:
        outcome = await work(ids, advance)
    encode = archive.ids.encode
    refused = {encode(id_): refusal.description for id_, refusal in outcome.refused.items()}
    new_ids = {encode(id_): new for id_, new in outcome.done.items()}
    report = {
        "count": len(new_ids),
        done: list(new_ids) if destroy else new_ids,
        "refused": refused,
    }
    lines = [f"{done.capitalize()} {counted(len(new_ids), 'item')}."]
    if wishes.skip_duplicates:
        report["skipped"] = archive.ids.encode_all(outcome.skipped)
        lines.append(f"Skipped {counted(len(outcome.skipped), 'duplicate')}.")
    if destroy and new_ids and (delay := await shell.db.read(destruction_delay)):
        lines.append(f"For {show_duration(delay)}, `jmapd archive restore --held` reverses this.")
    shell.report(report, *lines)
    if destroy:
        await delete_purged_objects(shell.services)
    if refused:
        [(reason, _)] = Counter(refused.values()).most_common(1)
        warn(f"Left {counted(len(refused), 'item')} in the archive: {reason}")
        raise typer.Exit(1)


@command(app, "list")
async def list_(
    shell: Shell,
    user: UserName,
    named: Named = None,
    everything: All = False,
    since: Since = None,
    until: Until = None,
    text: Text = None,
    versions: Versions = False,
    held: Held = False,
    drafts: Drafts = False,
    activity: Activity = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", hidden=True)] = False,
) -> None:
    """List what a user deleted and can still get back, newest first."""
    archive, ids = await _select(
        shell, user, named, since, until, text, versions, held, drafts, activity
    )
    items = await _describe(archive, ids[:limit])
    if shell.json:
        print_json(items)
    elif items:
        _print_items(shell, items)
    elif await shell.db.read(item_retention) is None:
        say("No items. Archiving is off: `jmapd retention set --items 30d` turns it on.")
    else:
        say("No items.")


@command(app, "restore")
async def restore(
    shell: Shell,
    user: UserName,
    named: Named = None,
    everything: All = False,
    since: Since = None,
    until: Until = None,
    text: Text = None,
    versions: Versions = False,
    held: Held = False,
    drafts: Drafts = False,
    activity: Activity = None,
    into: Annotated[str | None, typer.Option(metavar="FOLDER", help="Put mail there.")] = None,
    before_trash: Annotated[
        bool, typer.Option("--before-trash", help="Put mail where it was before Trash.")
    ] = False,
    recreate: Annotated[
        bool, typer.Option("--recreate-folders", help="Bring deleted folders back too.")
    ] = False,
    skip: Annotated[
        bool, typer.Option("--skip-duplicates", help="Leave what has an identical live copy.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Put items back in their folders, with their flags and threads."""
    _require_choice(everything, named, since, until, text, activity)
    archive, ids = await _select(
        shell, user, named, since, until, text, versions, held, drafts, activity
    )
    if into is not None and before_trash:
        raise SetupError("Choose --into or --before-trash")
    mailbox_id = None if into is None else await archive.mailbox_at(into)
    if dry_run:
        await _rehearse(shell, archive, await archive.unique(ids) if skip else ids, "restore")
    else:
        wishes = Wishes(mailbox_id, before_trash, recreate, skip)
        await _act(shell, archive, ids, destroy=False, wishes=wishes)


@command(app, "destroy")
async def destroy(
    shell: Shell,
    user: UserName,
    named: Named = None,
    everything: All = False,
    since: Since = None,
    until: Until = None,
    text: Text = None,
    versions: Versions = False,
    held: Held = False,
    activity: Activity = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Destroy archived items for good."""
    _require_choice(everything, named, since, until, text, activity)
    archive, ids = await _select(
        shell, user, named, since, until, text, versions, held, True, activity
    )
    if dry_run:
        await _rehearse(shell, archive, ids, "destroy")
        return
    if ids:
        confirm(f"Destroy {counted(len(ids), 'item')} of {user} for good?", yes)
    await _act(shell, archive, ids, destroy=True)
