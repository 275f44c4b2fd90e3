import json
from pathlib import Path

import pytest

from reconciler.errors import ReconcileError
from reconciler.hive.journal import JournalFile
from reconciler.storage.filesystem import Storage


@pytest.mark.parametrize("kind", ["swap", "expiry"])
def test_a_version_2_journal_opens_whole(kind, tmp_path):
    sample = Path(__file__).with_name(f"journal-2-{kind}.json")
    journal = JournalFile(Storage({}), str(sample)).load()
    again = JournalFile.create(Storage({}), str(tmp_path), journal)
    assert json.loads(Path(again.location).read_bytes()) == json.loads(sample.read_bytes())


@pytest.mark.parametrize(("text", "advice"), [('{"version":3}', "upgrade reconcile"), ('{"version":2', "damaged")])
def test_a_journal_that_cannot_be_read_is_refused(tmp_path, text, advice):
    (file := tmp_path / "journal.json").write_text(text)
    with pytest.raises(ReconcileError, match=advice):
        JournalFile(Storage({}), str(file)).load()
