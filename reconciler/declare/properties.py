"""Which table properties a file may declare."""

import re

from reconciler.model.record import PREFIX
from reconciler.model.table import Format
from reconciler.secrets import is_secret_key

MAX_KEY_LENGTH = 255
MAX_VALUE_LENGTH = 4000

_HAVE_OWN_KEY = ("format-version", "comment", "location")
_KEPT_BY_CATALOGS = re.compile(
    r"uuid|snapshot-count|current-snapshot-.*|current-schema|default-partition-spec|default-sort-order"
    r"|schema\.name-mapping\.default|table_type|(previous_)?metadata_location|EXTERNAL|transient_lastDdlTime"
)
_KEPT_BY_HIVE = re.compile(
    r"spark\.sql\..*|external|transactional(_properties)?|storage_handler|bucketing_version|last_modified_(by|time)"
    r"|num(Files|Rows|Partitions|FilesErasureCoded)|totalSize|rawDataSize|COLUMN_STATS_ACCURATE",
    re.I,
)
_ICEBERGS = ("write.", "read.", "commit.", "history.", "gc.", "compatibility.", "engine.hive.", "encryption.")
# Iceberg reads these only when it next needs them, so a wrong value fails other engines' commits, or misplaces files.
_VALUES = {
    r"(write|read|commit|history)\.[a-z.-]*(-bytes|-ms|num-retries|versions-max|snapshots-to-keep|count-to-merge|-limit)"
    r"|read\.split\.([a-z-]*target-size|open-file-cost|planning-lookback)": (r"[+-]?[0-9]+", "a whole number, no unit"),
    r"(gc|(write|read|commit)\.[a-z.-]+)\.enabled": (r"(?i)true|false", "true or false"),
    r"write\.metadata\.compression-codec": (r"(?i)none|gzip", "none or gzip"),
    r"write\.(data|metadata|object-storage|folder-storage)\.path": (
        r"([A-Za-z][A-Za-z0-9+.-]+:)?/.+",
        "a whole location, such as s3://bucket/folder",
    ),
}


def is_icebergs(key: str) -> bool:
    return key.startswith(_ICEBERGS)


def refusal(key: str, value: str, format_: Format) -> str | None:
    """Why a file cannot declare this property. The value is never repeated."""
    if not key.strip() or len(key) > MAX_KEY_LENGTH:
        return f"a property's key needs 1 to {MAX_KEY_LENGTH} characters"
    if key.startswith(PREFIX):
        return f"properties that start with {PREFIX} are reconcile's own records: remove {key}"
    if key in _HAVE_OWN_KEY:
        return f"{key} is not a property: move it beside `table:`, as `{key.replace('-', '_')}:` with the same value"
    if _KEPT_BY_CATALOGS.fullmatch(key) or (format_ == "hive" and _KEPT_BY_HIVE.fullmatch(key)):
        return f"the property {key} is kept by the catalog or by engines: remove it"
    # Per-column settings end in a column's name, and a column may well be called `token`.
    if is_secret_key(re.sub(r"^(write\..*?\.column)\..*", r"\1", key)) or _holds_password(value):
        return f"the property {key} looks like a credential, which every reader of the table would see: remove it"
    if len(value) > MAX_VALUE_LENGTH:
        return f"the value of {key} has {len(value):,} characters, and catalogs hold {MAX_VALUE_LENGTH:,}"
    for keys, (values, wanted) in _VALUES.items() if format_ == "iceberg" else ():
        if re.fullmatch(keys, key) and not re.fullmatch(values, value):
            return f"Iceberg cannot read this value of {key}: write {wanted}"
    return None


def _holds_password(value: str) -> bool:
    return re.search(r"://[^/:@\s]*:[^/@\s]+@|\bpassword=[^\s&;]", value[:MAX_VALUE_LENGTH], re.I) is not None
