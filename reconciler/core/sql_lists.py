"""Lists of columns or expressions as SQL engines spell them."""

import re

_TOKEN = re.compile(r"""`[^`]*+`|"[^"]*+"|'(?:[^']|'')*+'|.""", re.S)
_KEYWORDS = re.compile(r"(?:partition(?:ed)?|(?:write\s+)?order(?:ed)?|sort(?:ed)?|cluster(?:ed)?)\s+by\b\s*", re.I)
_ENCLOSED = re.compile(r"(?:array\s*)?\[(.*)\]|(?:linear\s*)?\((.*)\)", re.I | re.S)


def split_list(text: str) -> list[str]:
    """Return the items of `ARRAY['a', 'f(b, 1)']`, `(a, f(b, 1))` or `PARTITIONED BY a, b`. Other text is one item."""
    text = text.strip()
    if keywords := _KEYWORDS.match(text):
        text = text[keywords.end() :]
    if enclosed := _ENCLOSED.fullmatch(text):
        text = enclosed[1] or enclosed[2] or ""
        if not text.strip():
            return []
    items: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            items.append([])
        else:
            items[-1].append(token)
    return [_without_quotes("".join(tokens).strip()) for tokens in items]


def _without_quotes(item: str) -> str:
    return item[1:-1].replace("''", "'") if re.fullmatch(r"'(?:[^']|'')*+'", item) else item
