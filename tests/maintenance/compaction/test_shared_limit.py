"""Tables that compact in one run share its limit."""

from tests.maintenance.compaction.tables import NOISE, fill, live_files


def test_max_rewrite_goes_to_the_most_useful_table(lake):
    lake.catalog.create_namespace("db")
    sizes = {f"db.a{number}": [1500] * 2 for number in range(9)} | {"db.z": [10] * 20}
    for name, rows in sizes.items():
        fill(lake.catalog.create_table(name, NOISE), rows)
        lake.declare({"table": name, "definition": "external", "files": {"min_files": 2}}, f"{name}.yaml")
    lake.apply("--max-rewrite", "40KB")
    assert [len(live_files(lake, name)) for name in sizes] == [2] * 9 + [1]
