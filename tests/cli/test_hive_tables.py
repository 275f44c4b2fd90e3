from contextlib import closing

from tests.hive.support import ID_AND_DAY, Warehouse, put


def test_status_history_and_rehearse(metastore, tmp_path):
    with closing(Warehouse(tmp_path / "lake", metastore.uri)) as hive:
        location = tmp_path / "t"
        hive.file(columns=ID_AND_DAY, location=location.as_uri())
        hive.apply()
        sizes = [put(location, [number]).stat().st_size for number in range(3)]
        hive.file(columns=[*ID_AND_DAY, {"name": "note", "type": "string"}], location=location.as_uri())

        [status] = hive.run("status", "--format", "json").json["tables"]
        assert (status["files"], status["bytes"], status["rows"], status["snapshots"]) == (3, sum(sizes), None, None)
        assert status["drift"] == ["add column note string"]
        text = hive.run("status").stdout
        assert "3 small" in text and "rows" not in text and "snapshots" not in text

        rehearsed = hive.run("rehearse")
        assert rehearsed.status == 0 and "not rehearsable: a Hive table" in rehearsed.stdout
        hive.apply()
        applies = hive.run("history", f"{hive.db}.t", "--format", "json").json["applies"]
        assert (len(applies), applies[0]["steps"]) == (2, ["add column note string"])
