"""Planted secrets appear in no output, plan file or property, even when a server repeats them."""

import base64
import json
import os
from pathlib import Path
from urllib.parse import quote

import pytest

from reconciler.core.secrets import public_uri, redact, remember_secrets
from tests.catalogs.kinds import QUICK, declaration
from tests.services.process import HOST, reserve_port
from tests.services.rest import VENDED_KEYS
from tests.support.lakehouse import Lakehouse

FORMATS = ("text", "json", "markdown", "sql")


def everything_printed(lake):
    saved = lake.root / "plan.json"
    runs = [lake.run("plan", "--debug", "--format", format_, "--out", saved) for format_ in FORMATS]
    runs += [lake.run("apply", "--yes", "--debug"), lake.run("status", "--debug")]
    return "".join(run.text for run in runs) + (saved.read_text() if saved.exists() else "")


def test_a_server_that_repeats_every_secret(rest_catalog, s3, proxy, tmp_path, monkeypatch):
    server = rest_catalog.new(s3=s3, vend_credentials=True, credential="planted-client-1:planted-secret-2")
    between = proxy(server.uri)
    Path(os.environ["PYICEBERG_HOME"], ".pyiceberg.yaml").write_text(
        "catalog:\n  test:\n    header.X-Api-Key: planted-in-the-file\n"
    )
    monkeypatch.setenv("PYICEBERG_CATALOG__TEST__ADLS__ACCOUNT_KEY", "planted-in-a-variable")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "planted-for-aws")
    spark = {
        "remote": f"sc://{HOST}:{reserve_port()}/;token=planted-remote",
        "conf": {"x.secret.key": "planted-conf-1"},
    }
    lake = Lakehouse(tmp_path, server.catalog_properties(uri=between.url, **QUICK), spark=spark)
    lake.declare(declaration("db.t"))
    printed = everything_printed(lake) + str(lake.table("db.t").properties)

    def repeat():
        known = ["client-1", "secret-2", "in-the-file", "in-a-variable", "for-aws", "remote", "conf-1"]
        words = [*(f"planted-{each}" for each in known), *VENDED_KEYS.values()]
        fault.reply = " ".join(["echo", between.requests[-1].headers["authorization"][7:], *words]).encode()

    fault = between.inject(403, "POST", "/tables/t", times=None, before=repeat)
    lake.declare(declaration("db.t", "extra"))
    printed += everything_printed(lake)

    assert "echo *** ***" in printed
    assert [word for word in ("planted", "issued-", "vended-") if word in printed] == []


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://me:planted%2Fp%40ss@{place}/db",
        "postgresql://{place}/db?user=me&password=planted-1",
        "postgresql://me:planted@{place}:bad/db",
        "http://me:planted-1@{place}/?token=planted-2",
    ],
)
def test_passwords_in_addresses(tmp_path, uri):
    uri = uri.format(place=f"{HOST}:{reserve_port()}")
    lake = Lakehouse(tmp_path, {"uri": uri, "request-retries": "0"})
    lake.declare(declaration("db.t"))
    outcome = lake.run("plan", "--debug")
    assert outcome.status == 1 and "planted" not in outcome.text + public_uri(uri)


def test_a_broken_settings_file_is_not_quoted(lake):
    Path(os.environ["PYICEBERG_HOME"], ".pyiceberg.yaml").write_text("catalog:\n  test:\n    token: planted: [x\n")
    lake.declare(declaration("db.t"))
    outcome = lake.spawn("plan", "--debug")
    assert outcome.status == 1 and ".pyiceberg.yaml" in outcome.text and "planted" not in outcome.text


@pytest.mark.parametrize("password", ["test", "1", "true", "table", '"'])
def test_a_common_password_garbles_nothing(lake, password):
    lake.declare(declaration("test.t", "test", comment="the token test", properties={"token": "test"}))
    before = [lake.run("plan", "--format", format_).stdout for format_ in FORMATS]
    remember_secrets({"password": password})
    assert [lake.run("plan", "--format", format_).stdout for format_ in FORMATS] == before


def test_a_common_password_is_hidden_where_it_stands_as_one():
    remember_secrets({"jdbc.password": "test"})
    text = "test: postgresql://test:test@host/test?password=test {'password': 'test'}"
    assert redact(text) == "test: postgresql://test:***@host/test?password=*** {'password': '***'}"


def test_each_spelling_of_a_secret():
    secret = 'pl/an+ted "é" 9'
    remember_secrets({"s3.secret-access-key": secret, "token-refresh-enabled": "not-a-secret-at-all"})
    text = f"{secret} {quote(secret, safe='')} {json.dumps(secret)} not-a-secret-at-all"
    assert redact(text) == '*** *** "***" not-a-secret-at-all'


def test_a_gateway_that_repeats_the_headers(proxy, tmp_path):
    gateway = proxy(f"http://{HOST}:{reserve_port()}")

    def repeat():
        fault.reply = " ".join(gateway.requests[-1].headers[name] for name in ("authorization", "x-sub-key")).encode()

    fault = gateway.inject(403, times=None, before=repeat)
    client = {"client_id": "me", "client_secret": "planted-3", "token_url": gateway.url}
    catalog = {f"auth.oauth2.{key}": value for key, value in client.items()}
    lake = Lakehouse(tmp_path, catalog | {"uri": gateway.url, "auth.type": "oauth2", "header.X-Sub-Key": "planted-4"})
    lake.declare(declaration("db.t"))
    printed = lake.run("plan", "--debug").text
    assert "Basic *** ***" in printed
    assert "planted" not in printed and base64.b64encode(b"me:planted-3").decode() not in printed
