"""Reading what `capzoo caption` saved."""

import re
import sqlite3
from contextlib import closing


def query(statement, database="out.db"):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def saved(database="out.db"):
    """Each caption and log-probability, by the photo's file name."""
    rows = query("SELECT image, caption, log_probability FROM captions WHERE caption IS NOT NULL", database)
    found = {re.split(r"[/:]", image.partition("?")[0])[-1]: (caption, score) for image, caption, score in rows}
    assert len(found) == len(rows)
    return found
