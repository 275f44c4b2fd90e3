"""Runs printed SQL as a SQL shell would."""

import re

# Comments, quoted text and quoted names may all hold a semicolon.
STATEMENT = re.compile(r"((?:--[^\n]*|'(?:\\.|[^'\\])*'|`[^`]*`|[^;'`])*+);")
NOT_EXPRESSIBLE = "-- not expressible in Spark SQL:"


def statements(script):
    found, position = [], 0
    while match := STATEMENT.match(script, position):
        found.append(match[1])
        position = match.end()
    return found


def printed_sql(lake, *arguments):
    outcome = lake.run("plan", "--format", "sql", *arguments)
    assert outcome.stdout.startswith("-- "), outcome.text
    return outcome.stdout


def run_script(judge, lake, script):
    """The lakehouse's catalog goes by another name in the judge's session."""
    catalog = judge.attach(lake.catalog)
    for statement in statements(script):
        judge.sql(statement.replace("`test`.", f"`{catalog}`."))
