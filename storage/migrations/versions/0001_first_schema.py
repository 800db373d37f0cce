"""The first schema. It imports none of jmapd, so that it stays as it is when the tables change."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_NAMES = {
    "pk": "%(table_name)s_key",
    "ix": "%(table_name)s_by_%(column_0_N_name)s",
    "uq": "%(table_name)s_unique_%(column_0_N_name)s",
    "fk": "%(table_name)s_%(column_0_name)s_refers",
}


def _columns(type_: Any) -> Callable[[str], list[sa.Column[Any]]]:
    """A name that ends in ? may be null."""
    return lambda names: [
        sa.Column(name.rstrip("?"), type_, nullable=name.endswith("?"), autoincrement=False)
        for name in names.split()
    ]


_number = _columns(sa.BigInteger)
_text = _columns(sa.Text().with_variant(sa.Text(collation="C"), "postgresql"))
_json = _columns(sa.Text)
_flag = _columns(sa.Boolean)
_binary = _columns(sa.LargeBinary)


def _serial() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    tables().create_all(op.get_bind())
    _create_search_index()
    _make_audit_log_append_only()
    _keep_statistics_fresh()


def tables() -> sa.MetaData:
    metadata = sa.MetaData(naming_convention=_NAMES)

    def table(name: str, *parts: Any, **options: Any) -> None:
        sa.Table(name, metadata, *parts, **options)

    table(
        "activities",
        *_number("account_id id"),
        *_text("type"),
        *_number("actor_id?"),
        *_text("actor_name"),
        *_number("credential_id?"),
        *_text("protocol client"),
        *_number("started_at ended_at keep_until last_entry"),
        *_text("counts"),
        *_number("undone_by?"),
        *_text("reversal?"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.Index(None, "account_id", "ended_at"),
        sqlite_with_rowid=False,
    )
    table(
        "alert_clocks",
        *_number("account_id event_id since due modseq"),
        sa.PrimaryKeyConstraint("account_id", "event_id"),
        sa.Index(None, "account_id", "due"),
        sqlite_with_rowid=False,
    )
    table(
        "annotations",
        *_number("account_id mailbox_id user_id"),
        *_text("entry"),
        *_binary("value"),
        sa.PrimaryKeyConstraint("account_id", "mailbox_id", "user_id", "entry"),
    )
    table(
        "audit_events",
        _serial(),
        *_number("at actor_id?"),
        *_text("actor_name"),
        *_number("actor_tenant_id? credential_id?"),
        *_text("via protocol address action target_kind"),
        *_number("target_id? target_account_id? target_tenant_id?"),
        *_text("error?"),
        *_json("details"),
        sa.Index(None, "actor_id", "id"),
        sa.Index(None, "target_account_id", "id"),
        sa.Index(None, "target_kind", "id"),
        sqlite_autoincrement=True,
    )
    table(
        "blobs",
        *_number("account_id id"),
        *_text("name"),
        *_number("size"),
        *_binary("sha256"),
        *_number("generation"),
        *_binary("frames? data?"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.Index("blobs_objects", "name", **_where("frames IS NOT NULL")),
    )
    table(
        "calendar_objects",
        *_number("account_id content_id"),
        *_text("component"),
        *_number("start?"),
        *_text("zone?"),
        *_number("span_start span_end"),
        *_flag("recurs"),
        *_number("created updated"),
        *_text("privacy owners"),
        *_flag("has_guests hides_attendees has_alerts"),
        *_text("digest"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
        sa.Index(None, "account_id", "span_end"),
        sqlite_with_rowid=False,
    )
    table(
        "cards",
        *_number("account_id content_id"),
        *_text("kind"),
        *_number("created? updated?"),
        *_text("members name given surname surname2 nickname organization email phone"),
        *_text("service"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
    )
    table(
        "changes",
        *_number("account_id"),
        *_text("stream"),
        *_number("scope modseq at"),
        *_binary("events?"),
        sa.PrimaryKeyConstraint("account_id", "stream", "scope", "modseq"),
        sqlite_with_rowid=False,
    )
    table(
        "collections",
        *_number("account_id id lineage_id"),
        *_text("kind segment name description?"),
        *_number("sort_order"),
        *_flag("is_default subscribed"),
        *_json("dead details"),
        sa.UniqueConstraint("account_id", "kind", "segment"),
        sa.PrimaryKeyConstraint("account_id", "id"),
    )
    table(
        "connected_accounts",
        *_number("account_id id"),
        *_text("provider address username?"),
        *_json("imap? smtp?"),
        *_text("microsoft_ref?"),
        *_binary("credential?"),
        *_number("credential_number"),
        *_text("name access"),
        *_flag("alert mirror"),
        *_text("folder?"),
        *_number("created_at"),
        *_text("status problem?"),
        *_number("failures new_mail_at? messages_total messages_done messages_skipped"),
        *_number("due run running_until lock locked_until"),
        sa.CheckConstraint(
            "provider = 'imap' AND microsoft_ref IS NULL AND username IS NOT NULL AND imap IS"
            " NOT NULL OR provider IN ('google', 'microsoft') AND (provider = 'microsoft') = "
            "(microsoft_ref IS NOT NULL) AND username IS NULL AND imap IS NULL AND smtp IS "
            "NULL",
            name="connected_accounts_of_one_provider",
        ),
        sa.UniqueConstraint("account_id", "id", "provider"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.Index(None, "due"),
        sa.Index(
            "connected_accounts_microsoft",
            "account_id",
            "microsoft_ref",
            unique=True,
            **_where("microsoft_ref IS NOT NULL"),
        ),
    )
    table(
        "contents",
        *_number("account_id content_id"),
        *_text("kind title author folded"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
        sqlite_with_rowid=False,
    )
    table(
        "copied_folders",
        *_number("account_id id"),
        *_text("source name"),
        *_number("mailbox_lineage? uid_validity uid_next"),
        *_text("mark?"),
        *_json("traits"),
        sa.UniqueConstraint("account_id", "source", "name"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sqlite_with_rowid=False,
    )
    table(
        "copied_messages",
        *_number("account_id id folder_id uid?"),
        *_text("fingerprint"),
        *_number("size"),
        *_text("flags"),
        *_number("email_content? email_lineage?"),
        *_flag("is_gone"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.Index(None, "account_id", "fingerprint"),
        sa.Index(None, "account_id", "folder_id", "uid"),
        sqlite_with_rowid=False,
    )
    table(
        "copied_scripts",
        *_number("account_id"),
        *_text("name fingerprint"),
        *_flag("active"),
        sa.PrimaryKeyConstraint("account_id", "name"),
        sqlite_with_rowid=False,
    )
    table(
        "dkim_keys",
        *_text("domain selector"),
        *_binary("public_key private_key"),
        *_number("created_at"),
        sa.PrimaryKeyConstraint("domain"),
    )
    table(
        "entries",
        *_number("account_id content_id id? collection_id?"),
        *_text("name uid"),
        *_number("uid_source"),
        *_text("etag"),
        *_number("modified_at"),
        *_flag("dav_only"),
        *_text("details?"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
        sa.Index(None, "account_id", "collection_id", "name", unique=True),
        sa.Index(None, "account_id", "id", unique=True),
        sa.Index(None, "account_id", "uid", "collection_id", unique=True),
    )
    table(
        "event_notifications",
        *_number("account_id id user_id created_at actor_id?"),
        *_text("type"),
        *_number("event_id collection_id version later_version?"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.Index(None, "account_id", "user_id", "id"),
        sqlite_with_rowid=False,
    )
    table(
        "file_locks",
        *_number("account_id"),
        *_text("token"),
        *_number("node_id holder_id"),
        *_flag("exclusive deep"),
        *_text("owner"),
        *_number("expires_at"),
        sa.PrimaryKeyConstraint("account_id", "token"),
    )
    table(
        "file_nodes",
        *_number("account_id content_id id? parent_id? lineage_id? mark? parent_mark?"),
        *_text("type name name_hash former_name?"),
        *_number("size"),
        *_text("media_type"),
        *_flag("executable"),
        *_text("role? target?"),
        *_flag("subscribed"),
        *_number("created_at modified_at accessed_at changed_at"),
        *_text("dead?"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
        sa.Index(None, "account_id", "id", unique=True),
        sa.Index(None, "account_id", "parent_id", "name_hash"),
        sa.Index("file_nodes_directories", "account_id", "parent_id", **_where("mark IS NOT NULL")),
        sa.Index("file_nodes_lineages", "account_id", "lineage_id", **_where("mark IS NOT NULL")),
        sa.Index("file_nodes_marks", "account_id", "mark", **_where("mark IS NOT NULL")),
        sa.Index("file_nodes_roles", "account_id", "role", **_where("role IS NOT NULL")),
        sa.Index(
            "file_nodes_strays", "account_id", "parent_mark", **_where("former_name IS NOT NULL")
        ),
    )
    table(
        "fired_alerts",
        *_number("account_id id user_id modseq fired_at"),
        *_json("alert"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sqlite_with_rowid=False,
    )
    table(
        "forwards",
        *_number("account_id"),
        *_json("recipients"),
        *_flag("keeps"),
        sa.PrimaryKeyConstraint("account_id"),
    )
    table(
        "holds",
        _serial(),
        *_number("account_id from_date? to_date?"),
        *_text("matter_id?"),
        *_number("placed_at"),
        *_text("placed_by"),
        *_number("lifted_at?"),
        *_text("lifted_reason?"),
        *_number("lift_id?"),
        sa.Index(None, "account_id"),
        sqlite_autoincrement=True,
    )
    table(
        "homes",
        *_number("account_id"),
        *_text("kind"),
        *_json("dead"),
        sa.PrimaryKeyConstraint("account_id", "kind"),
    )
    table(
        "identities",
        *_number("account_id id"),
        *_text("email"),
        *_flag("built_in"),
        *_json("settings"),
        sa.PrimaryKeyConstraint("account_id", "id"),
    )
    table(
        "imap_preferences",
        *_number("account_id"),
        *_flag("shows_archive"),
        sa.PrimaryKeyConstraint("account_id"),
        sqlite_with_rowid=False,
    )
    table(
        "imported_places",
        *_number("account_id content_id place"),
        sa.PrimaryKeyConstraint("account_id", "content_id", "place"),
        sqlite_with_rowid=False,
    )
    table(
        "imports",
        *_number("account_id"),
        *_text("key"),
        *_number("expires_at"),
        sa.PrimaryKeyConstraint("account_id", "key"),
        sqlite_with_rowid=False,
    )
    table(
        "items",
        *_number("account_id id"),
        *_text("kind"),
        *_number("content_id lineage_id size created_at modseq thread_id?"),
        *_text("keywords"),
        *_number("archived_at? archived_until? archive_number? archived_by?"),
        *_number("activity_id?"),
        *_text("origin? restore_error?"),
        *_number("version_of? former_id? superseded_by?"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.Index(
            "items_archived",
            "account_id",
            "archive_number",
            "archived_until",
            "kind",
            **_where("archived_at IS NOT NULL"),
        ),
        sa.Index(
            "items_archived_others",
            "account_id",
            "kind",
            "archive_number",
            **_where("archived_at IS NOT NULL AND kind != 'Email'"),
        ),
        sa.Index(None, "account_id", "content_id"),
        sa.Index(None, "account_id", "thread_id"),
        sa.Index("items_drafts", "account_id", "modseq", **_where("keywords LIKE '% $draft %'")),
        sa.Index("items_restored", "account_id", "lineage_id", **_where("lineage_id != id")),
        sa.Index("items_versions", "account_id", "version_of", **_where("version_of IS NOT NULL")),
        sqlite_with_rowid=False,
    )
    table(
        "journal",
        *_number("account_id id activity_id at keep_until"),
        *_text("kind action"),
        *_binary("before"),
        sa.PrimaryKeyConstraint("account_id", "id"),
    )
    table(
        "key_generations",
        *_text("series"),
        *_number("generation"),
        *_binary("wrapped"),
        *_number("created_at"),
        *_flag("closed"),
        sa.PrimaryKeyConstraint("series", "generation"),
    )
    table(
        "keyword_spellings",
        *_number("account_id"),
        *_text("keyword spelling"),
        sa.PrimaryKeyConstraint("account_id", "keyword"),
        sqlite_with_rowid=False,
    )
    table(
        "ledgers",
        *_number("account_id epoch modseq next_id next_archive_number used_bytes"),
        *_number("used_messages kept_bytes"),
        *_text("states"),
        sa.PrimaryKeyConstraint("account_id"),
        sqlite_with_rowid=False,
    )
    table(
        "mailboxes",
        *_number("account_id id lineage_id parent_id"),
        *_text("name role?"),
        *_number("sort_order"),
        *_flag("subscribed"),
        *_number("uid_validity uid_next first_recent_uid modseq messages unseen size"),
        *_number("total_emails unread_emails total_threads unread_threads"),
        sa.UniqueConstraint("account_id", "parent_id", "name"),
        sa.UniqueConstraint("account_id", "role"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sqlite_with_rowid=False,
    )
    table(
        "member_names",
        *_number("account_id collection_id"),
        *_text("name"),
        *_number("modseq gone_at?"),
        sa.PrimaryKeyConstraint("account_id", "collection_id", "name"),
        sa.Index(None, "account_id", "collection_id", "modseq", "name"),
        sqlite_with_rowid=False,
    )
    table(
        "message_forms",
        *_number("account_id content_id header_size"),
        *_binary("summary envelope bodystructure structure"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
    )
    table(
        "messages",
        *_number("account_id content_id sent_at? sent_day?"),
        *_flag("has_attachment"),
        *_text("message_id? base_subject sort_from sort_to folded_subject folded_from"),
        *_text("folded_to folded_cc folded_bcc"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
        sqlite_with_rowid=False,
    )
    table(
        "pauses",
        *_text("what holder"),
        *_number("since until? last_task?"),
        sa.PrimaryKeyConstraint("what", "holder"),
    )
    table(
        "pending_sign_ins",
        *_number("account_id id"),
        *_text("state_hash"),
        *_binary("request"),
        *_number("expires_at"),
        sa.UniqueConstraint("state_hash"),
        sa.PrimaryKeyConstraint("account_id", "id"),
    )
    table(
        "placements",
        *_number("account_id mailbox_id uid email_id"),
        *_flag("deleted"),
        *_number("entered_at modseq received_at thread_id"),
        sa.PrimaryKeyConstraint("account_id", "mailbox_id", "uid"),
        sa.Index(None, "account_id", "email_id", "mailbox_id", unique=True),
        sa.Index("placements_by_date", "account_id", "mailbox_id", "received_at", "email_id"),
        sqlite_with_rowid=False,
    )
    table(
        "pop3_names",
        *_number("account_id mailbox_id uid"),
        *_text("name"),
        sa.PrimaryKeyConstraint("account_id", "mailbox_id", "uid"),
        sqlite_with_rowid=False,
    )
    table("push_keys", *_text("name"), *_binary("sealed"), sa.PrimaryKeyConstraint("name"))
    table(
        "push_rates",
        *_number("account_id since count"),
        sa.PrimaryKeyConstraint("account_id"),
        sqlite_with_rowid=False,
    )
    table("schedules", *_text("name"), *_number("last_run"), sa.PrimaryKeyConstraint("name"))
    table(
        "scripts",
        *_number("account_id id content_id"),
        *_text("name"),
        *_flag("active"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sqlite_with_rowid=False,
    )
    table(
        "search_queue",
        *_number("account_id content_id"),
        *_text("kind"),
        *_flag("purged"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
        sqlite_with_rowid=False,
    )
    table(
        "search_texts",
        *_number("account_id content_id"),
        *_binary("sealed"),
        sa.PrimaryKeyConstraint("account_id", "content_id"),
    )
    table(
        "send_filings",
        *_number("account_id id recipient_id"),
        sa.PrimaryKeyConstraint("account_id", "id", "recipient_id"),
        sqlite_with_rowid=False,
    )
    table(
        "sends",
        *_number("account_id id"),
        *_text("origin"),
        *_binary("sha256"),
        *_number("size created_at send_at"),
        *_text("undo_status"),
        *_number("recipient_count finished_at?"),
        *_flag("listed"),
        *_number("expired_at? identity_id? email_id? thread_id?"),
        *_text("sender"),
        *_json("envelope? recipients bounces"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.Index("sends_by_time", "account_id", "created_at", "origin", "recipient_count", "size"),
    )
    table("settings", *_text("name"), *_json("value"), sa.PrimaryKeyConstraint("name"))
    table(
        "share_notifications",
        *_number("account_id id created_at"),
        *_text("object_type object_account_id"),
        *_json("notice"),
        sa.PrimaryKeyConstraint("account_id", "id"),
    )
    table(
        "sieve_marks",
        *_number("account_id"),
        *_text("key"),
        *_number("expires_at"),
        sa.PrimaryKeyConstraint("account_id", "key"),
        sa.Index(None, "account_id", "expires_at"),
        sqlite_with_rowid=False,
    )
    table(
        "sign_in_failures",
        *_text("subject address"),
        *_number("count last_at"),
        sa.PrimaryKeyConstraint("subject", "address"),
    )
    table(
        "sign_in_rates",
        *_number("account_id since count"),
        sa.PrimaryKeyConstraint("account_id"),
        sqlite_with_rowid=False,
    )
    table(
        "subscribed_names",
        *_number("account_id"),
        *_text("name"),
        sa.PrimaryKeyConstraint("account_id", "name"),
        sqlite_with_rowid=False,
    )
    table(
        "tasks",
        _serial(),
        *_text("topic subject?"),
        *_number("account_id?"),
        *_json("payload"),
        *_number("created_at due? attempts"),
        *_text("failure?"),
        *_number("failed_at? lease leased_until?"),
        sa.UniqueConstraint("topic", "subject"),
        sa.Index(None, "due"),
        sqlite_autoincrement=True,
    )
    table(
        "tenants",
        _serial(),
        *_text("name logo? role?"),
        *_json("role_ids? permissions?"),
        *_number("quota_bytes? used_bytes?"),
        *_json("quotas?"),
        *_number("created_at"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    table(
        "thread_links",
        *_number("account_id link content_id thread_id"),
        sa.PrimaryKeyConstraint("account_id", "link", "content_id"),
        sa.Index(None, "account_id", "content_id"),
        sqlite_with_rowid=False,
    )
    table(
        "tombstones",
        *_number("account_id lineage_id"),
        *_text("kind"),
        *_number("deleted_at keep_until"),
        *_binary("state"),
        sa.PrimaryKeyConstraint("account_id", "lineage_id"),
        sqlite_with_rowid=False,
    )
    table(
        "uploads",
        *_number("account_id blob_id uploader_id size expires_at"),
        *_flag("used"),
        sa.PrimaryKeyConstraint("account_id", "blob_id"),
        sqlite_with_rowid=False,
    )
    table(
        "vacations",
        *_number("account_id"),
        *_flag("enabled"),
        *_number("modseq"),
        *_json("response"),
        sa.PrimaryKeyConstraint("account_id"),
    )
    table(
        "alert_cursors",
        *_number("account_id id"),
        *_text("provider"),
        *_number("uid_validity? last_uid?"),
        *_text("delta?"),
        *_number("checked_at"),
        sa.CheckConstraint(
            "provider = 'microsoft' AND delta IS NOT NULL AND uid_validity IS NULL AND "
            "last_uid IS NULL OR provider != 'microsoft' AND delta IS NULL AND uid_validity "
            "IS NOT NULL AND last_uid IS NOT NULL",
            name="alert_cursors_of_one_provider",
        ),
        sa.ForeignKeyConstraint(
            ["account_id", "id", "provider"],
            [
                "connected_accounts.account_id",
                "connected_accounts.id",
                "connected_accounts.provider",
            ],
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("account_id", "id"),
    )
    table(
        "domains",
        _serial(),
        *_text("name"),
        *_number("tenant_id?"),
        *_text("description? logo?"),
        *_flag("enabled sub_addressing"),
        *_text("catch_all?"),
        *_number("created_at"),
        sa.UniqueConstraint("name"),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"]),
        sqlite_autoincrement=True,
    )
    table(
        "hold_lifts",
        _serial(),
        *_number("hold_id"),
        *_text("state reason"),
        *_number("requester_id"),
        *_text("requested_by"),
        *_number("requested_at"),
        *_text("decided_by?"),
        *_number("decided_at?"),
        sa.ForeignKeyConstraint(["hold_id"], ["holds.id"]),
        sa.Index("hold_lifts_one_pending", "hold_id", unique=True, **_where("state = 'pending'")),
        sqlite_autoincrement=True,
    )
    table(
        "roles",
        _serial(),
        *_text("description"),
        *_number("tenant_id?"),
        *_json("role_ids enabled disabled"),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"]),
        sqlite_autoincrement=True,
    )
    table(
        "accounts",
        _serial(),
        *_text("kind name"),
        *_number("domain_id? tenant_id?"),
        *_text("description? folded? locale? time_zone? role?"),
        *_json("role_ids? permissions?"),
        *_number("quota_bytes? quota_messages?"),
        *_json("quotas?"),
        *_binary("search_key"),
        *_number("created_at suspended_at? deleted_at? kept_until?"),
        sa.ForeignKeyConstraint(["domain_id"], ["domains.id"]),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"]),
        sa.Index(None, "domain_id"),
        sa.Index(None, "name"),
        sa.Index(None, "role"),
        sa.Index(None, "tenant_id", "id"),
        sa.Index("accounts_deleted", "deleted_at", **_where("deleted_at IS NOT NULL")),
        sa.Index("accounts_live", "id", "deleted_at", **_where("deleted_at IS NULL")),
        sqlite_autoincrement=True,
    )
    table(
        "domain_names",
        *_text("name"),
        *_number("domain_id"),
        sa.PrimaryKeyConstraint("name"),
        sa.ForeignKeyConstraint(["domain_id"], ["domains.id"]),
        sa.Index(None, "domain_id"),
    )
    table(
        "hold_approvals",
        *_number("lift_id approver_id"),
        *_text("approved_by"),
        *_number("at"),
        sa.PrimaryKeyConstraint("lift_id", "approver_id"),
        sa.ForeignKeyConstraint(["lift_id"], ["hold_lifts.id"]),
    )
    table(
        "mailing_lists",
        _serial(),
        *_text("name"),
        *_number("domain_id tenant_id?"),
        *_text("description? folded?"),
        *_json("recipients"),
        sa.ForeignKeyConstraint(["domain_id"], ["domains.id"]),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"]),
        sqlite_autoincrement=True,
    )
    table(
        "addresses",
        *_number("domain_id"),
        *_text("local_part"),
        *_number("account_id? list_id? position?"),
        *_flag("enabled"),
        *_text("description?"),
        sa.PrimaryKeyConstraint("domain_id", "local_part"),
        sa.CheckConstraint("(account_id IS NULL) <> (list_id IS NULL)", name="addresses_one_owner"),
        sa.ForeignKeyConstraint(["domain_id"], ["domains.id"]),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"]),
        sa.ForeignKeyConstraint(["list_id"], ["mailing_lists.id"]),
        sa.Index(None, "account_id"),
        sa.Index(None, "list_id"),
    )
    table(
        "credentials",
        _serial(),
        *_number("account_id"),
        *_text("kind secret_hash description?"),
        *_number("created_at expires_at?"),
        *_json("allowed_ips? permissions?"),
        *_binary("otp?"),
        *_number("otp_used_at? last_used_at?"),
        *_text("last_used_address? last_used_protocol?"),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"]),
        sa.Index(None, "account_id"),
        sa.Index(
            "credentials_one_password", "account_id", unique=True, **_where("kind = 'password'")
        ),
        sqlite_autoincrement=True,
    )
    table(
        "former_members",
        *_number("member_id group_id"),
        sa.PrimaryKeyConstraint("group_id", "member_id"),
        sa.ForeignKeyConstraint(["member_id"], ["accounts.id"]),
        sa.ForeignKeyConstraint(["group_id"], ["accounts.id"]),
    )
    table(
        "group_members",
        *_number("member_id group_id"),
        sa.PrimaryKeyConstraint("member_id", "group_id"),
        sa.ForeignKeyConstraint(["member_id"], ["accounts.id"]),
        sa.ForeignKeyConstraint(["group_id"], ["accounts.id"]),
        sa.Index(None, "group_id"),
    )
    table(
        "shares",
        *_number("account_id container_id grantee_id"),
        *_text("kind rights"),
        *_flag("subscribed"),
        *_text("kept_rights?"),
        sa.PrimaryKeyConstraint("account_id", "container_id", "grantee_id"),
        sa.ForeignKeyConstraint(["grantee_id"], ["accounts.id"]),
        sa.Index(None, "grantee_id"),
        sqlite_with_rowid=False,
    )
    table(
        "push_subscriptions",
        *_number("account_id id credential_id"),
        *_text("device_client_id"),
        *_binary("endpoint"),
        *_text("stage"),
        *_json("types?"),
        *_number("expires_at"),
        *_text("seen"),
        *_number("not_before failures"),
        sa.PrimaryKeyConstraint("account_id", "id"),
        sa.ForeignKeyConstraint(["credential_id"], ["credentials.id"], ondelete="CASCADE"),
        sa.Index(None, "credential_id"),
    )
    return metadata


def _keep_statistics_fresh() -> None:
    """By default, an account can grow to a tenth of a table and still be planned for as empty."""
    if op.get_bind().dialect.name == "postgresql":
        for name in "items", "placements", "messages", "contents":
            op.execute(f"ALTER TABLE {name} SET (autovacuum_analyze_scale_factor = 0.005)")


def _create_search_index() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE search_index"
            " USING fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii)"
        )
    else:
        op.execute(
            "CREATE TABLE search_index (account_id bigint, content_id bigint,"
            " terms bytea NOT NULL, PRIMARY KEY (account_id, content_id))"
        )
        op.execute("ALTER TABLE search_index ALTER terms SET STORAGE MAIN")
        op.execute(
            "CREATE TABLE search_index_segments (account_id bigint, segment bigint, part smallint,"
            " records bytea NOT NULL, PRIMARY KEY (account_id, part, segment))"
        )
        op.execute("ALTER TABLE search_index_segments ALTER records SET STORAGE MAIN")


def _make_audit_log_append_only() -> None:
    refusal = "'The audit log is append-only'"
    fixed = (
        "id, at, actor_id, actor_name, actor_tenant_id, credential_id, via, protocol, action,"
        " target_kind, target_id, target_account_id, target_tenant_id, error, details"
    )
    # The one change that is allowed erases the address of an actor who has been destroyed.
    not_erasing = (
        "NEW.address != '' OR NOT EXISTS (SELECT 1 FROM audit_events WHERE action = 'destroy'"
        " AND target_kind = 'DeletedAccount' AND target_account_id = OLD.actor_id)"
    )
    if op.get_bind().dialect.name == "sqlite":
        # INSERT OR REPLACE removes a row without running the trigger on DELETE.
        replacing = "WHEN EXISTS (SELECT 1 FROM audit_events WHERE id = NEW.id)"
        for name, verb, condition in (
            ("update", f"UPDATE OF {fixed}", ""),
            ("address", "UPDATE", f"WHEN NEW.id != OLD.id OR {not_erasing}"),
            ("delete", "DELETE", ""),
            ("insert", "INSERT", replacing),
        ):
            op.execute(
                f"CREATE TRIGGER audit_events_guard_{name} BEFORE {verb} ON audit_events"
                f" {condition} BEGIN SELECT RAISE(ABORT, {refusal}); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN RAISE EXCEPTION {refusal}; END $$"
        )
        op.execute(
            f"CREATE TRIGGER audit_events_guard BEFORE UPDATE OF {fixed} OR DELETE OR TRUNCATE"
            " ON audit_events EXECUTE FUNCTION refuse_audit_change()"
        )
        op.execute(
            "CREATE FUNCTION check_audit_address() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            f" IF {not_erasing} THEN RAISE EXCEPTION {refusal}; END IF; RETURN NEW; END $$"
        )
        op.execute(
            "CREATE TRIGGER audit_events_guard_address BEFORE UPDATE ON audit_events"
            " FOR EACH ROW EXECUTE FUNCTION check_audit_address()"
        )
