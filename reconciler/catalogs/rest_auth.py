"""Authentication for a REST catalog: tokens, OAuth, PyIceberg's auth managers and AWS signatures."""

import hashlib
import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from requests import PreparedRequest, Response

from reconciler.core.errors import MissingExtra, ReconcileError
from reconciler.core.secrets import one_line, remember_secret

PostForm = Callable[[str, dict[str, str], tuple[str, str] | None], Response]


class Auth:
    """Sends a fixed `token`, or no Authorization header if there is none."""

    def __init__(self, token: str | None = None) -> None:
        self._token = token

    def header(self) -> str | None:
        return f"Bearer {self._token}" if self._token else None

    def refused(self, header: str | None) -> bool:
        """Note that the server refused `header`, and return whether a retry with a new header may help."""
        return False


class _OAuth(Auth):
    def __init__(self, post: PostForm, url: str, form: dict[str, str], basic: tuple[str, str] | None = None) -> None:
        super().__init__()
        self._request: Callable[[], Response] = lambda: post(url, {"grant_type": "client_credentials", **form}, basic)
        self._renew_at = -math.inf
        self._lock = threading.Lock()

    def header(self) -> str | None:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._renew()
            return super().header()

    def _renew(self) -> None:
        reply = self._request()
        try:
            reply.raise_for_status()
            grant = reply.json()
            self._token = str(grant["access_token"])
            lifetime = float(grant.get("expires_in") or math.inf)
        except (OSError, ValueError, KeyError, TypeError) as error:
            reason = "no token in its reply" if reply.ok else f"{reply.status_code} {one_line(reply.text)}"
            raise ReconcileError(f"the OAuth server refused the catalog's credential: {reason}") from error
        remember_secret(self._token)
        self._renew_at = time.monotonic() + max(lifetime * 0.8, lifetime - 300)

    def refused(self, header: str | None) -> bool:
        with self._lock:
            if header == super().header():  # otherwise another thread has renewed it already
                self._renew_at = -math.inf
        return True


class _Managed(Auth):
    """One of PyIceberg's auth managers: basic, google, entra or custom."""

    def __init__(self, kind: str, options: dict[str, Any]) -> None:
        from pyiceberg.catalog.rest.auth import AuthManagerFactory

        super().__init__()
        if "scopes" in options:
            options["scopes"] = options["scopes"].split(",")
        try:
            self._manager = AuthManagerFactory.create(kind, options)
        except Exception as error:
            raise ReconcileError(f"cannot set up the catalog's `auth`: {one_line(error)}") from error

    def header(self) -> str | None:
        try:
            header = self._manager.auth_header()
        except Exception as error:
            raise ReconcileError(f"cannot sign in to the catalog: {one_line(error)}") from error
        remember_secret((header or "").rpartition(" ")[2])
        return header


def choose_auth(settings: Mapping[str, str], post: PostForm) -> Auth:
    if "auth.impl" in settings and settings.get("auth.type") != "custom":
        raise ReconcileError("the catalog's `auth.impl` needs `auth.type: custom`")
    if "auth.type" not in settings and any(key.startswith("auth.") for key in settings):
        raise ReconcileError("the catalog's `auth` needs a `type`: basic, oauth2, google, entra, custom or noop")
    if kind := settings.get("auth.type"):
        prefix = f"auth.{kind}."
        options = {k.removeprefix(prefix).replace("-", "_"): v for k, v in settings.items() if k.startswith(prefix)}
        if kind != "oauth2":
            return _Managed(settings.get("auth.impl", kind), options)
        if missing := sorted({"client_id", "client_secret", "token_url"} - options.keys()):
            raise ReconcileError(f"the catalog's `auth.oauth2` needs {', '.join(missing)}")
        scope = {"scope": options["scope"]} if "scope" in options else {}
        return _OAuth(post, options["token_url"], scope, (options["client_id"], options["client_secret"]))
    if credential := settings.get("credential"):
        client, colon, secret = credential.strip().partition(":")
        form = {"client_id": client, "client_secret": secret} if colon else {"client_secret": client}
        form |= {"scope": "catalog"} | {
            key: settings[key] for key in ("scope", "audience", "resource") if key in settings
        }
        return _OAuth(post, settings.get("oauth2-server-uri") or f"{settings['uri'].rstrip('/')}/v1/oauth/tokens", form)
    return Auth(settings.get("token", "").strip())


def aws_signer(settings: Mapping[str, str]) -> Callable[[PreparedRequest], None]:
    """Return a function that signs a request with SigV4, as the REST endpoints of Glue and S3 Tables require."""
    try:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        from reconciler.remote.aws import AWS_ERRORS, Aws
    except ImportError as error:
        raise MissingExtra("`rest.sigv4-enabled`", "s3") from error

    aws = Aws("rest", settings)
    region = settings.get("rest.signing-region") or aws.region
    if not region:
        raise ReconcileError("`rest.sigv4-enabled` needs `rest.signing-region`")

    def sign(request: PreparedRequest) -> None:
        if token := request.headers.pop("Authorization", None):
            request.headers["Original-Authorization"] = token
        headers = {"Content-Type": "application/json"}
        if not request.body:  # as PyIceberg and Java send it
            headers["X-Amz-Content-SHA256"] = hashlib.sha256().hexdigest()
        signed = AWSRequest(request.method, request.url, headers, request.body)
        try:
            SigV4Auth(aws.keys(), settings.get("rest.signing-name", "execute-api"), region).add_auth(signed)
        except AWS_ERRORS as error:
            raise ReconcileError(f"cannot sign the request to the catalog: {one_line(error)}") from error
        request.headers.update(dict(signed.headers))

    return sign
