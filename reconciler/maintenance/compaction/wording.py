"""What every engine says of a compaction."""

from reconciler.core.units import count, show_size


def put_off(files: int, size: int) -> str:
    return f"{count(files, 'file')} ({show_size(size)}) did not fit in --max-rewrite or --max-duration"


def why_not_repeated(path: str) -> str:
    return (
        f"The table lists {path} more than once, so readers see its rows more than once, and a rewrite would make "
        "that permanent. Roll back the commit that repeated it, or remove the file from the table and add it once"
    )
