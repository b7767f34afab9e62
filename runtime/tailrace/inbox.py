"""Make a callback's effect on a database happen exactly once.

Callbacks are delivered at least once. Store the event id in the transaction that holds the effect,
and the two commit together or not at all:

    with warehouse.transaction() as connection:
        if inbox.claim(connection, context.event_id):
            connection.execute(...)
"""

import sqlite3
import sys
from typing import Any

from tailrace.errors import ConfigurationError, with_article
from tailrace.whereabouts import current

_CREATE = (
    "CREATE TABLE IF NOT EXISTS tailrace_inbox "
    "(event_id TEXT PRIMARY KEY, claimed_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)"
)
_INSERT = "INSERT INTO tailrace_inbox (event_id) VALUES ({}) ON CONFLICT DO NOTHING"
# In PostgreSQL, two sessions that both find the table missing would collide in creating it.
_CREATE_IN_TURN = f"""DO $$ BEGIN IF to_regclass('tailrace_inbox') IS NULL THEN
    PERFORM pg_advisory_xact_lock(hashtext('tailrace_inbox')); {_CREATE};
END IF; END $$"""


def claim(connection: Any, event_id: str | None = None) -> bool:
    """Store an event id in the connection's transaction. False if it was stored before.

    `connection` is from sqlite3 or psycopg, or is a SQLAlchemy connection or session over either.
    The id defaults to that of the running callback, or to the running step's idempotency key.
    """
    if event_id is None:
        event_id = current().idempotency_key
    if _is(connection, "sqlalchemy.orm", "Session"):
        connection = connection.connection()
    is_wrapped = _is(connection, "sqlalchemy", "Connection")
    driver = connection.connection.driver_connection if is_wrapped else connection

    if isinstance(driver, sqlite3.Connection):
        autocommit = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
        unprotected = autocommit and not driver.in_transaction
        create, placeholder = _CREATE, "?"
    elif _is(driver, "psycopg", "Connection"):
        unprotected = driver.autocommit and driver.info.transaction_status.name == "IDLE"
        create, placeholder = _CREATE_IN_TURN, "%s"
    else:
        raise ConfigurationError(
            f"inbox.claim cannot use {with_article(type(driver))}. Give it a synchronous "
            "connection from sqlite3, psycopg or SQLAlchemy, such as that of "
            "SqlDatabase.transaction()."
        )
    if unprotected:
        raise ConfigurationError(
            "inbox.claim needs a transaction, and this connection commits each statement alone: "
            "after a crash the id would be stored and its effect lost. Begin a transaction first."
        )
    execute = connection.exec_driver_sql if is_wrapped else connection.execute
    execute(create)
    return bool(execute(_INSERT.format(placeholder), (event_id,)).rowcount)


def _is(value: object, module: str, name: str) -> bool:
    """An `isinstance` that imports nothing: an instance implies that its module is loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
