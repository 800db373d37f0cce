"""What every kind of item shares: counters, content, the life cycle and its history."""

from sqlalchemy import Index

from storage.tables.base import account_table, binary, flag, number, partial_index, sealed, string

IS_DRAFT = "keywords LIKE '% $draft %'"
"""SQLite uses a partial index only for a query that repeats its condition."""
IS_NO_MAIL = "kind != 'Email'"

ledgers = account_table(
    "ledgers",
    "",
    number("epoch"),
    number("modseq"),
    number("next_id"),
    number("next_archive_number"),
    number("used_bytes"),
    number("used_messages"),
    number("kept_bytes"),  # outside the quota: archived items, and the bytes of sends
    string("states"),  # JSON: the modseq of each stream's last change
)

changes = account_table(
    "changes",
    "stream scope modseq",
    string("stream"),
    number("scope"),
    number("modseq"),
    number("at"),
    binary("events", null=True),  # null marks the floor: this change and older ones are trimmed
)

member_names = account_table(
    "member_names",
    "collection_id name",
    number("collection_id"),
    string("name"),
    number("modseq"),
    number("gone_at", null=True),
    Index(None, "account_id", "collection_id", "modseq", "name"),
)

blobs = account_table(
    "blobs",
    "id",
    number("id"),
    string("name"),
    number("size"),
    binary("sha256"),
    number("generation"),
    binary("frames", null=True),  # for an object, where each frame ends
    sealed("data", "blobs", "{account_id}:{name}", null=True),  # a small blob itself
    partial_index("blobs_objects", "name", where="frames IS NOT NULL"),
    wide=True,
)

uploads = account_table(
    "uploads",
    "blob_id",
    number("blob_id"),
    number("uploader_id"),
    number("size"),
    number("expires_at"),
    flag("used"),  # something was made from it, so it no longer counts against the limit
    holds_blob="blob_id",
)

# A content has the id of its blob.
contents = account_table(
    "contents",
    "content_id",
    number("content_id"),
    string("kind"),
    string("title"),
    string("author"),
    string("folded"),
    of_content=True,
    holds_blob="content_id",
)

items = account_table(
    "items",
    "id",
    number("id"),
    string("kind"),
    number("content_id"),
    number("lineage_id"),
    number("size"),
    number("created_at"),  # for mail, when it was received
    number("modseq"),
    number("thread_id", null=True),
    string("keywords"),  # sorted, in lower case, with a space before and after each
    number("archived_at", null=True),  # null while it is live
    number("archived_until", null=True),
    number("archive_number", null=True),  # null where only a hold or a delay keeps it
    number("archived_by", null=True),
    number("activity_id", null=True),
    string("origin", null=True),  # JSON: where it was
    string("restore_error", null=True),
    # An earlier version is an archived item of its own, which names the one that was edited.
    number("version_of", null=True),  # by its lineage
    number("former_id", null=True),  # by the id that it had then
    number("superseded_by", null=True),  # of an archived draft: the lineage of its last version
    Index(None, "account_id", "content_id"),
    Index(None, "account_id", "thread_id"),
    partial_index(
        "items_archived",
        "account_id",
        "archive_number",
        "archived_until",
        "kind",
        where="archived_at IS NOT NULL",
    ),
    partial_index(
        "items_archived_others",
        "account_id",
        "kind",
        "archive_number",
        where=f"archived_at IS NOT NULL AND {IS_NO_MAIL}",
    ),
    partial_index("items_versions", "account_id", "version_of", where="version_of IS NOT NULL"),
    partial_index("items_restored", "account_id", "lineage_id", where="lineage_id != id"),
    partial_index("items_drafts", "account_id", "modseq", where=IS_DRAFT),
)

# What was taken from another server's archive. A row outlasts a restore or a "delete forever",
# so that importing again does not bring the item back.
imports = account_table("imports", "key", string("key"), number("expires_at"))

activities = account_table(
    "activities",
    "id",
    number("id"),
    string("type"),
    number("actor_id", null=True),
    string("actor_name"),
    number("credential_id", null=True),
    string("protocol"),
    string("client"),
    number("started_at"),
    number("ended_at"),
    number("keep_until"),
    number("last_entry"),  # its entries in the journal have ids between its own and this
    string("counts"),  # JSON
    number("undone_by", null=True),
    string("reversal", null=True),  # JSON: what an undo or a rewind is to do, and has done
    Index(None, "account_id", "ended_at"),
)

journal = account_table(
    "journal",
    "id",
    number("id"),
    number("activity_id"),
    number("at"),
    number("keep_until"),
    string("kind"),
    string("action"),
    binary("before"),
    wide=True,
)

tombstones = account_table(
    "tombstones",
    "lineage_id",
    number("lineage_id"),
    string("kind"),
    number("deleted_at"),
    number("keep_until"),
    binary("state"),
)

search_queue = account_table(
    "search_queue", "content_id", number("content_id"), string("kind"), flag("purged")
)

search_texts = account_table(
    "search_texts",
    "content_id",
    number("content_id"),
    sealed("sealed", "blobs", "{account_id}:words/{content_id}"),
    wide=True,
)
