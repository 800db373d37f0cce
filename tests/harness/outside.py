"""What tests need from outside Python."""

import asyncio
import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import asyncpg
import pytest

SHARED = Path(__file__).parents[3] / "shared"
POSTGRES_URL = os.environ.get("TEST_POSTGRES_URL")
"""A server on which the tests may make and drop databases."""
THOROUGH = bool(os.environ.get("TEST_THOROUGH"))
"""Adds the cases of hostile input that are too costly for every run."""


def missing(reason):
    """Skip for want of a program. CI installs them all, so there it is a failure."""
    (pytest.fail if os.environ.get("TEST_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return path or missing(f"{name} is not installed")


def postgres_url(name):
    return f"{POSTGRES_URL.rpartition('/')[0]}/{name}"


def postgres_admin(statement):
    async def run():
        connection = await asyncpg.connect(POSTGRES_URL)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    # Playwright keeps a loop running in the thread of the tests.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, run()).result()


@contextmanager
def database(engine, template=None):
    if engine == "sqlite":
        yield None
        return
    if not POSTGRES_URL:
        missing("TEST_POSTGRES_URL names no PostgreSQL server")
    name = f"jmapd_test_{secrets.token_hex(6)}"
    like = template.rpartition("/")[2] if template else "template0"
    postgres_admin(f"CREATE DATABASE {name} TEMPLATE {like}")
    try:
        yield postgres_url(name)
    finally:
        postgres_admin(f"DROP DATABASE {name} WITH (FORCE)")
