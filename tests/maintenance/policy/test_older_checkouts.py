"""Neither an older checkout nor an older plan brings back what a later commit took back."""

import shutil
import time

import pytest

from reconciler.run import checkout
from tests.cli.repository import git
from tests.maintenance.policy.support import ALL, RECENT, as_version_1, fill, keep
from tests.maintenance.retention.scene import COLUMNS
from tests.support.lakehouse import Lakehouse

NOON = 1_700_000_000


class Repository:
    """The scene's project under git. Every commit is dated `NOON`, unless it is told otherwise."""

    def __init__(self, scene, monkeypatch, shallow):
        self.scene, self.root, self._patch, self._shallow = scene, scene.lake.root, monkeypatch, shallow
        git(self.root, "init")

    def commit(self, at=NOON, message="change", **keys):
        self.scene.declare(**keys)
        self._patch.setenv("GIT_COMMITTER_DATE", f"{int(at)} +0000")
        git(self.root, "add", "reconcile.yaml", "tables")
        git(self.root, "commit", "--allow-empty", "-m", message)
        return git(self.root, "rev-parse", "HEAD")

    def checkout(self, commit):
        """A clone that has `commit` and no branch, as a workflow makes one."""
        folder = self.root.with_name("clone")
        shutil.rmtree(folder, ignore_errors=True)
        git(self.root, "init", folder)
        wanted = ["--depth=1", f"file://{self.root}", commit] if self._shallow else [self.root, "main"]
        git(folder, "fetch", *wanted)
        git(folder, "checkout", "--detach", commit)
        clone = Lakehouse.__new__(Lakehouse)
        clone.root = folder
        return clone

    def deploy(self, **keys):
        commit = self.commit(**keys)
        self.checkout(commit).apply()
        return commit

    def blocks(self, commit):
        return self.checkout(commit).run("apply", "--yes", "--format", "json").blocked


@pytest.fixture(params=["full", "shallow"])
def repository(request, local, monkeypatch):
    return Repository(local, monkeypatch, request.param == "shallow")


@pytest.fixture
def shallow(local, monkeypatch):
    return Repository(local, monkeypatch, True)


@pytest.fixture
def full(local, monkeypatch):
    return Repository(local, monkeypatch, False)


@pytest.mark.parametrize("clock", [0, 3600, -3600])
def test_no_earlier_commit_shortens_retention_and_a_revert_does(repository, local, clock):
    old = [repository.deploy(retention=keep("30d"))]
    old += [repository.commit(at=NOON + clock) for _ in range(2)]
    repository.deploy(retention=keep("120d"))
    fill(local)
    assert [repository.blocks(commit) for commit in old] == [["older-checkout"]] * 3 and local.ids() == ALL
    repository.deploy(at=NOON - clock, retention=keep("30d"))
    assert local.ids() == RECENT


@pytest.mark.parametrize(
    ("at", "quotes", "goes"),
    [(NOON + 1, False, True), (NOON, True, True), (NOON, False, False), (time.time() + 86400, False, False)],
    ids=["later", "quotes", "same time", "in the future"],
)
def test_far_from_any_applied_commit_a_shallow_clone_goes_by_message_and_time(shallow, local, at, quotes, goes):
    shallow.deploy(retention=keep("30d"))
    longer = shallow.deploy(retention=keep("120d"))
    fill(local)
    shallow.commit()
    message = f"This reverts commit {longer}." if quotes else "Keep less"
    blocks = shallow.blocks(shallow.commit(at, message, retention=keep("30d")))
    assert (blocks, local.ids()) == (([], RECENT) if goes else (["older-checkout"], ALL))


def test_a_longer_keep_from_a_slow_clock_still_supersedes_the_applied_commit(shallow, local):
    first = shallow.deploy(retention=keep("30d"))
    shallow.commit()
    shallow.deploy(at=NOON - 3600, retention=keep("120d"))
    assert shallow.blocks(first) == ["older-checkout"]


def test_an_old_drop_does_not_take_what_was_made_again(repository, local):
    repository.deploy()
    identity = str(local.table.metadata.table_uuid)
    table_drop = repository.deploy(columns=None, drop="with_data")
    repository.deploy(columns=COLUMNS, drop=None, start_empty=identity)
    fill(local)
    column_drop = repository.deploy(columns=COLUMNS[:1], dropped_columns=["ts"])
    repository.deploy(columns=[COLUMNS[0], COLUMNS[1] | {"start_empty": 2}], dropped_columns=None)
    assert repository.blocks(table_drop) == repository.blocks(column_drop) == ["older-checkout"]
    assert local.table.schema().column_names == ["id", "ts"] and local.ids() == ALL


def test_an_older_checkout_cannot_switch_garbage_collection_back_on(shallow):
    old = shallow.deploy()
    shallow.deploy(properties={"gc.enabled": "false"})
    assert shallow.blocks(old) == ["older-checkout"]


def test_an_older_checkout_that_loses_nothing_applies_and_opens_no_door(repository, local):
    harmless = repository.deploy(retention=keep("120d"), comment="old")
    short = repository.deploy(retention=keep("30d"))
    repository.deploy(retention=keep("120d"), comment="new")
    assert repository.blocks(harmless) == [] and local.table.properties["comment"] == "old"
    assert repository.blocks(short) == ["older-checkout"]


def test_a_record_of_version_1_takes_its_commit_from_the_history(repository, local):
    old = repository.deploy(retention=keep("30d"))
    repository.deploy(retention=keep("120d"))
    as_version_1(local)
    assert repository.blocks(old) == ["older-checkout"]


def test_a_commit_that_was_never_applied_yields_to_its_revert_on_the_default_branch(full, local):
    full.deploy(retention=keep("120d"))
    mistake = full.commit(retention=keep("30d"))
    full.deploy(retention=keep("120d"))
    git(full.root, "checkout", mistake)
    assert local.lake.plan().blocked == ["older-checkout"]


def test_a_branch_may_make_its_own_change_but_not_undo_one_that_it_lacks(full, local):
    fork = full.deploy(retention=keep("30d"))
    full.deploy(retention=keep("120d"))
    git(full.root, "checkout", "-b", "feature", fork)
    full.commit(at=NOON + 60, retention=keep("30d"), comment="unrelated")
    assert local.lake.plan().blocked == ["older-checkout"]
    full.commit(retention=keep("10d"))
    assert local.lake.plan().blocked == []


def test_uncommitted_edits_apply_and_their_bare_commit_does_not_undo_them(full, local):
    full.deploy(retention=keep("60d"))
    local.create(retention=keep("30d"))
    local.create(retention=keep("120d"))
    git(full.root, "checkout", "--", "tables")
    assert local.lake.plan().blocked == ["older-checkout"]
    git(full.root, "commit", "--allow-empty", "-m", "Go back")
    local.apply()


def test_files_with_no_git_apply_and_the_last_commit_does_not_undo_them(full, local):
    commit = full.deploy(retention=keep("60d"))
    (full.root / ".git").rename(full.root / "elsewhere")
    local.create(retention=keep("120d"))
    (full.root / "elsewhere").rename(full.root / ".git")
    assert full.blocks(commit) == ["older-checkout"]


@pytest.fixture
def plan(local, tmp_path):
    def save(*arguments):
        assert local.lake.run("plan", "--out", tmp_path / "plan.json", *arguments).status == 0
        return lambda: local.lake.run("apply", "--yes", "--plan", tmp_path / "plan.json")

    return save


def test_a_used_plan_is_stale_even_with_no_files_to_compare(local, plan):
    local.create(retention=keep("120d"))
    local.declare(retention=keep("30d"))
    apply = plan()
    shutil.rmtree(local.lake.root / "tables")
    assert apply().status == 0
    local.create(retention=keep("120d"))
    shutil.rmtree(local.lake.root / "tables")
    assert "[stale-plan]" in apply().stdout


def test_a_saved_plan_records_the_commit_that_it_was_made_from(full, local, plan):
    old = full.deploy(retention=keep("30d"))
    full.commit(retention=keep("120d"))
    assert plan()().status == 0
    assert full.blocks(old) == ["older-checkout"]


@pytest.mark.parametrize("today", ["reverted", "removed", "invalid"])
@pytest.mark.parametrize(
    "loss",
    [
        {"retention": keep("30d")},
        {"columns": COLUMNS[:1], "dropped_columns": ["ts"], "retention": None},
        {"columns": None, "retention": None, "drop": "with_data"},
        "expiry",
    ],
)
def test_a_saved_plan_loses_nothing_that_the_checked_out_file_does_not_ask_for(local, plan, loss, today):
    local.create(retention=keep("30d" if loss == "expiry" else "120d"))
    fill(local)
    before, reverted = local.lake.rows(local.name), local.declaration | {"retention": keep("120d")}
    local.declare(**({} if loss == "expiry" else loss))
    apply = plan()
    local.lake.declare(local.declaration | {"typo": 1} if today == "invalid" else reverted)
    if today == "removed":
        (local.lake.root / "tables" / "table.yaml").unlink()
    assert "[stale-plan]" in apply().stdout and local.lake.rows(local.name) == before


def test_a_saved_plan_does_not_take_one_dropped_column_for_another_of_its_name(local, plan):
    local.create(columns=[*COLUMNS, {"name": "note", "type": "struct<text:string,ts:long>"}])
    local.declare(columns=[COLUMNS[0], {"name": "note", "type": "struct<text:string,ts:long>"}], dropped_columns=["ts"])
    apply = plan()
    local.declare(columns=[*COLUMNS, {"name": "note", "type": "struct<text:string>"}], dropped_columns=["note.ts"])
    assert "[stale-plan]" in apply().stdout and "ts" in local.table.schema().column_names


def test_many_uncommitted_files_are_not_each_compared_with_every_table(full, local, monkeypatch):
    full.commit()
    for number in range(30):
        local.lake.declare(local.declaration | {"table": f"db.t{number}"}, f"t{number}.yaml")
    affects, calls = checkout.affects, []
    monkeypatch.setattr(checkout, "affects", lambda *files: calls.append(files) or affects(*files))
    assert len(local.lake.plan().kinds) == 31 and len(calls) <= 31


def test_files_with_no_git_lose_nothing_until_they_name_their_commit(full, local, monkeypatch):
    old = full.deploy(retention=keep("30d"))
    full.deploy(retention=keep("120d"))
    fill(local)
    files = full.checkout(old)
    shutil.rmtree(files.root / ".git")
    assert "GITHUB_SHA" in files.run("apply", "--yes").text and local.ids() == ALL

    monkeypatch.setenv("GITHUB_SHA", full.commit(retention=keep("30d")))
    files.apply()
    assert local.ids() == RECENT


@pytest.mark.parametrize("only", [(), ("--only", "maintenance")])
@pytest.mark.parametrize(
    ("later", "rows"),
    [
        ({"retention": keep("120d")}, ALL),
        ({"retention": None}, ALL),
        ({"columns": None, "retention": None, "drop": "keep_data"}, ALL),
        ({"retention": keep("20d"), "comment": "keeps less"}, RECENT),
    ],
)
def test_maintenance_keeps_what_a_later_commit_keeps_before_it_is_applied(full, local, later, rows, only):
    old = full.deploy(retention=keep("30d"))
    fill(local)
    full.commit(**later)
    clone = full.checkout(old)
    git(clone.root, "branch", "--force", "main", "FETCH_HEAD")

    outcome = clone.run("apply", "--yes", *only)

    assert local.ids() == rows and ("[older-checkout]" in outcome.text) == (rows == ALL)
