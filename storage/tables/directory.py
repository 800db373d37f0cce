"""Who exists, how they sign in, and what they may reach."""

from typing import Any

from sqlalchemy import CheckConstraint, Column, Index, PrimaryKeyConstraint, Table, UniqueConstraint

from storage.tables.base import (
    account_table,
    document,
    flag,
    metadata,
    number,
    partial_index,
    sealed,
    server_table,
    string,
)


def _grants() -> list[Column[Any]]:
    return [
        string("role", null=True),  # "user", "admin" or "custom"; null is the default
        document("role_ids", null=True),  # with "custom"
        document("permissions", null=True),  # null, or {"replace", "enabled", "disabled"}
    ]


tenants = server_table(
    "tenants",
    string("name"),
    string("logo", null=True),
    *_grants(),
    number("quota_bytes", null=True),
    number("used_bytes", null=True),  # counted only while there is a quota
    document("quotas", null=True),  # the limits on counts, by their names on the wire
    number("created_at"),
    UniqueConstraint("name"),
)

roles = server_table(
    "roles",
    string("description"),
    number("tenant_id", null=True, refers="tenants.id"),
    document("role_ids"),
    document("enabled"),
    document("disabled"),
)

domains = server_table(
    "domains",
    string("name"),  # lower case, with international labels in their Unicode form
    number("tenant_id", null=True, refers="tenants.id"),
    string("description", null=True),
    string("logo", null=True),
    flag("enabled"),
    flag("sub_addressing"),
    string("catch_all", null=True),
    number("created_at"),
    UniqueConstraint("name"),
)

# A domain's own name and its aliases alike, so that one constraint keeps them all distinct.
domain_names = Table(
    "domain_names",
    metadata,
    string("name"),
    number("domain_id", refers="domains.id"),
    PrimaryKeyConstraint("name"),
    Index(None, "domain_id"),
)

accounts = server_table(
    "accounts",
    string("kind"),  # "user" or "group"
    string("name"),  # the local part of its main address
    number("domain_id", null=True, refers="domains.id"),  # null while it is being destroyed
    number("tenant_id", null=True, refers="tenants.id"),
    string("description", null=True),
    string("folded", null=True),  # the description, for searching
    string("locale", null=True),
    string("time_zone", null=True),
    *_grants(),
    number("quota_bytes", null=True),
    number("quota_messages", null=True),
    document("quotas", null=True),  # the other limits on counts, by their names on the wire
    sealed("search_key", "credentials", "search key"),
    number("created_at"),
    number("suspended_at", null=True),
    number("deleted_at", null=True),
    number("kept_until", null=True),  # of a deleted one; null once its destruction is decided
    partial_index("accounts_deleted", "deleted_at", where="deleted_at IS NOT NULL"),
    partial_index("accounts_live", "id", "deleted_at", where="deleted_at IS NULL"),  # for paging
    Index(None, "name"),
    Index(None, "domain_id"),
    Index(None, "tenant_id", "id"),
    Index(None, "role"),
)

mailing_lists = server_table(
    "mailing_lists",
    string("name"),
    number("domain_id", refers="domains.id"),
    number("tenant_id", null=True, refers="tenants.id"),
    string("description", null=True),
    string("folded", null=True),
    document("recipients"),  # addresses, here or outside
)

# Main addresses and aliases, of accounts and of lists, so that one constraint keeps them distinct.
addresses = Table(
    "addresses",
    metadata,
    number("domain_id", refers="domains.id"),
    string("local_part"),
    number("account_id", null=True, refers="accounts.id"),
    number("list_id", null=True, refers="mailing_lists.id"),
    number("position", null=True),  # among its owner's aliases; null for a main address
    flag("enabled"),
    string("description", null=True),
    PrimaryKeyConstraint("domain_id", "local_part"),
    CheckConstraint("(account_id IS NULL) <> (list_id IS NULL)", name="addresses_one_owner"),
    Index(None, "account_id"),
    Index(None, "list_id"),
)

group_members = Table(
    "group_members",
    metadata,
    number("member_id", refers="accounts.id"),
    number("group_id", refers="accounts.id"),
    PrimaryKeyConstraint("member_id", "group_id"),
    Index(None, "group_id"),
)

# Those who were in a group when it was deleted, and are again if it is restored.
former_members = Table(
    "former_members",
    metadata,
    number("member_id", refers="accounts.id"),
    number("group_id", refers="accounts.id"),
    PrimaryKeyConstraint("group_id", "member_id"),
)

credentials = server_table(
    "credentials",
    number("account_id", refers="accounts.id"),
    string("kind"),
    string("secret_hash"),
    string("description", null=True),
    number("created_at"),
    number("expires_at", null=True),
    document("allowed_ips", null=True),
    document("permissions", null=True),  # null, or the names under "only" or "without"
    sealed("otp", "credentials", "otp/{account_id}", null=True),  # a password's TOTP secret
    number("otp_used_at", null=True),  # the start of the period whose code was last taken
    number("last_used_at", null=True),
    string("last_used_address", null=True),
    string("last_used_protocol", null=True),
    Index(None, "account_id"),
    partial_index("credentials_one_password", "account_id", where="kind = 'password'", unique=True),
)

sign_in_failures = Table(
    "sign_in_failures",
    metadata,
    string("subject"),  # an account's id, or the hash of a name that is nobody's
    string("address"),
    number("count"),
    number("last_at"),
    PrimaryKeyConstraint("subject", "address"),
)

# Containers of every kind take their ids from the account's one counter, so one table serves all.
shares = account_table(
    "shares",
    "container_id grantee_id",
    number("container_id"),
    number("grantee_id", refers="accounts.id"),
    string("kind"),
    string("rights"),  # letters, as in RFC 4314 §2.1
    flag("subscribed"),
    string("kept_rights", null=True),  # its rights, while either account is deleted
    Index(None, "grantee_id"),
)

share_notifications = account_table(
    "share_notifications",
    "id",
    number("id"),
    number("created_at"),
    string("object_type"),
    string("object_account_id"),
    document("notice"),  # its properties, as they are sent
    wide=True,
)

# Triggers refuse every update and delete.
audit_events = server_table(
    "audit_events",
    number("at"),
    number("actor_id", null=True),
    string("actor_name"),  # empty for an account, which is known by its id
    number("actor_tenant_id", null=True),
    number("credential_id", null=True),
    string("via"),
    string("protocol"),
    string("address"),
    string("action"),
    string("target_kind"),
    number("target_id", null=True),
    number("target_account_id", null=True),
    number("target_tenant_id", null=True),
    string("error", null=True),  # the type of the refusal, if the act was refused
    document("details"),
    Index(None, "target_kind", "id"),
    Index(None, "target_account_id", "id"),
    Index(None, "actor_id", "id"),
)
