"""Random, well-formed edits of a table's declaration."""

import copy

WIDER = {"int": "long", "float": "double", "decimal(9,2)": "decimal(18,2)"}
TYPES = [*WIDER, "long", "string", "boolean", "date"]


def without_hints(declared):
    new = copy.deepcopy(declared)
    for holder in (new, *new["columns"]):
        holder.pop("renamed_from", None)
        holder.pop("start_empty", None)
    new.pop("dropped_columns", None)
    return new


class Edits:
    """`freed` holds the field id of each dropped column whose name may be used again."""

    def __init__(self, chance, numbers):
        self.chance, self.numbers, self.freed = chance, numbers, {}

    def edit(self, declared):
        self.declared, new = declared, without_hints(declared)
        edits = [self.add, self.rename, self.drop, self.widen, self.shuffle, self.lay_out, self.lay_out]
        edits += [self.govern, self.move]
        for edit in sorted(self.chance.sample(edits, self.chance.randint(1, 3)), key=edits.index):
            edit(new)
        return new

    def existing(self, new):
        old = {each["name"] for each in self.declared["columns"]} - {"id", "ts"}
        return self.chance.choice([each for each in new["columns"] if each["name"] in old] or [None])

    def add(self, new):
        column = {"name": f"c{next(self.numbers)}", "type": self.chance.choice(TYPES)}
        if self.freed and self.chance.random() < 0.5:
            column["name"], column["start_empty"] = self.freed.popitem()
        new["columns"].insert(self.chance.randint(0, len(new["columns"])), column)

    def rename(self, new):
        if column := self.existing(new):
            old, name = column["name"], f"c{next(self.numbers)}"
            column |= {"name": name, "renamed_from": old}
            for key in ("partition_by", "sort_by"):
                new[key] = [(form, name if source == old else source) for form, source in new.get(key, [])]

    def drop(self, new):
        if column := self.existing(new):
            new["columns"].remove(column)
            new["dropped_columns"] = [column["name"]]
            for key in ("partition_by", "sort_by"):
                new[key] = [(form, source) for form, source in new.get(key, []) if source != column["name"]]

    def widen(self, new):
        column = self.chance.choice(new["columns"])
        column["type"] = WIDER.get(column["type"], column["type"])

    def shuffle(self, new):
        self.chance.shuffle(new["columns"])

    def lay_out(self, new):
        forms = {
            "timestamptz": ["day({})", "month({})"],
            "string": ["{}", "truncate(1, {})"],
            "int": ["{}", "bucket(2, {})"],
        }
        choices = [(self.chance.choice(forms[c["type"]]), c["name"]) for c in new["columns"] if c["type"] in forms]
        new["partition_by"] = self.chance.sample(choices, self.chance.randint(0, min(2, len(choices))))
        new["sort_by"] = self.chance.choice([[], [("{} desc", self.chance.choice(new["columns"])["name"])]])

    def govern(self, new):
        new["files"] = {"min_files": 2, "rewrite_old_partitions": self.chance.random() < 0.5}
        keep = self.chance.choice([None, "30d", "30d", "90d"])
        rows = {"rows": {"column": "ts", "keep": keep}} if keep else {}
        new["retention"] = {"snapshots": "1h", "orphan_files": "1d", **rows}

    def move(self, new):
        new |= {"table": f"db.t{next(self.numbers)}", "renamed_from": new["table"], "format_version": 2}
