import os
import re
import socket
import time

import pytest

from tests.cli.github import BOT, READ_TOKEN, USER_TOKEN
from tests.cli.repository import table

pytestmark = pytest.mark.usefixtures("in_actions")


def post(lake, *arguments, status=0):
    outcome = lake.run("plan", "--comment", *arguments)
    assert outcome.status == status, outcome.text
    return outcome


def test_only_our_own_comment_is_updated_on_whatever_page(lake, github):
    lake.declare(table())
    post(lake)
    body = github.comments.pop()["body"]
    for login in ["someone", "other[bot]", None] * 70:
        github.add(login, body)
    github.add(BOT, f"Another workflow quotes it:\n{body}")
    ours = github.add(BOT, body)
    lake.declare(table("ods.orders", "coupon string"))
    post(lake)
    assert [each for each in github.comments if "coupon" in each["body"]] == [ours]
    post(lake)
    assert github.writes == ["POST", "PATCH"]


def test_a_users_token_finds_its_own_comment(lake, github):
    os.environ["GITHUB_TOKEN"] = USER_TOKEN
    for name in ("ods.a", "ods.b"):
        lake.declare(table(name))
        post(lake)
    assert github.writes == ["POST", "PATCH"]


def test_each_environment_has_one_comment(lake, github):
    lake.configure(top={"environments": {name: {"catalog": dict(lake.properties)} for name in ("prod", "prod-->2")}})
    lake.declare(table())
    for name in ("prod-->2", "prod", "prod-->2", "prod"):
        post(lake, "--env", name)
    assert [each["body"].count("-->") for each in github.comments] == [1, 1]


def test_no_change_makes_no_comment_and_corrects_an_earlier_one(lake, github):
    post(lake)
    assert github.comments == []
    lake.declare(table())
    post(lake)
    (lake.root / "tables/table.yaml").unlink()
    post(lake)
    assert "no changes" in github.comments[0]["body"]


def test_a_broken_push_replaces_the_earlier_plan(lake, github):
    lake.declare(table())
    post(lake)
    (lake.root / "reconcile.yaml").write_text("environments: [")
    post(lake, status=1)
    [comment] = github.comments
    assert "No plan could be made" in comment["body"] and "reconcile.yaml:" in comment["body"]


@pytest.mark.parametrize(
    "fault",
    [
        (502, "Bad Gateway", {}, True),
        (403, "You have exceeded a secondary rate limit", {"Retry-After": 0}, False),
        (403, "Forbidden", {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1}, False),
        (429, "API rate limit exceeded", {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1}, False),
    ],
)
def test_a_passing_fault_ends_with_one_comment(lake, github, fault):
    lake.declare(table())
    github.faults.append(fault)
    post(lake)
    assert len(github.comments) == 1


def test_a_long_rate_limit_is_not_waited_for_or_ignored(lake, github):
    lake.declare(table())
    github.faults.append((403, "API rate limit exceeded", {"Retry-After": 3600}, False))
    assert "rate limit" in post(lake, status=1).stderr and github.comments == []


def test_a_rate_limit_that_names_no_time_is_waited_for_ever_longer(lake, github, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    lake.declare(table())
    github.faults += [(403, "You have exceeded a secondary rate limit", {}, False)] * 3
    assert "secondary rate limit" in post(lake, status=1).stderr
    assert [pause for pause in pauses if pause >= 60] == [60, 120]


def test_a_failure_does_not_publish_the_workflows_secrets(lake, github):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        os.environ["ICEBERG_URI"] = f"http://127.0.0.1:{silent.getsockname()[1]}/tenant-abc/"
        lake.properties = {"type": "rest", "uri": "${ICEBERG_URI}", "request-retries": 0}
        lake.configure()
        post(lake, status=1)
    body = github.comments[0]["body"]
    assert "${ICEBERG_URI}" in body and "tenant-abc" not in body and "127.0.0.1" not in body


def test_a_tables_error_does_not_publish_them_either(lake, github):
    lake.declare(table())
    lake.apply()
    os.remove(lake.table("ods.orders").metadata_location.removeprefix("file://"))
    os.environ["WAREHOUSE"] = str(lake.warehouse)
    lake.properties["warehouse"] = "${WAREHOUSE}"
    lake.configure()
    post(lake, status=1)
    assert "${WAREHOUSE}" in github.comments[0]["body"] and str(lake.warehouse) not in github.comments[0]["body"]


def test_a_read_only_token_is_no_error_and_a_bad_one_is(lake, github, in_actions):
    lake.declare(table())
    os.environ["GITHUB_TOKEN"] = READ_TOKEN
    assert "::notice::The plan is in the run's summary" in post(lake).stderr
    assert "ods.orders" in (in_actions / "summary.md").read_text()
    os.environ["GITHUB_TOKEN"] = "expired-0123456789"
    assert "Bad credentials" in post(lake, status=1).stderr
    del os.environ["GITHUB_TOKEN"]
    assert "--comment needs GITHUB_TOKEN" in post(lake, status=1).stderr


def test_a_long_plan_is_cut_by_table_and_keeps_what_is_destructive_or_blocked(lake, github, in_actions):
    for name in ("blocked", "dropped"):
        lake.declare(table(f"zz.{name}"), f"{name}.yaml")
    lake.apply()
    lake.declare(table("zz.blocked", columns=[{"name": "id", "type": "long"}]), "blocked.yaml")
    lake.declare({"table": "zz.dropped", "drop": "with_data"}, "dropped.yaml")
    for number in range(40):
        lake.declare(table(f"ods.t{number}", comment=f"{number} " + "表 " * 900), f"{number}.yaml")
    (in_actions / "summary.md").unlink()
    post(lake, status=1)

    body = github.comments[0]["body"]
    assert 55_000 < len(body.encode()) <= 65_536
    assert "undeclared-column" in body and "drop table and delete its data" in body
    assert "(https://github.example/example/lakehouse/actions/runs/42)" in body
    assert body.count("<details") == body.count("</details>") and body.count("```") % 2 == 0
    lost = int(re.search(r"diffs of (\d+) tables are left out", body)[1])
    assert lost + body.count("+ create table") == 40
    assert (in_actions / "summary.md").read_text().count("+ create table") == 40
