"""One bucket of S3 or of a store that speaks its protocol. PyArrow streams large files, and boto3 does the rest."""

import base64
import contextlib
import errno
import hashlib
import io
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.parsers import ResponseParserError

from reconciler.core import locations
from reconciler.core.errors import ReconcileError
from reconciler.core.secrets import one_line
from reconciler.remote.aws import AWS_ERRORS, Aws, error_code, http_status, is_amazon
from reconciler.remote.properties import is_on
from reconciler.remote.retries import RetryPolicy, Transient
from reconciler.storage.store import CHANGED, Store, StoredFile

_MAX_KEYS = 1000
"""S3's limit for one listing page, and for one DeleteObjects request."""
_RETRYABLE = frozenset({"InternalError", "SlowDown", "ServiceUnavailable", "RequestTimeout", "OperationAborted"})
_NO_CONDITIONS = frozenset({"NotImplemented", "MalformedXML", "InvalidArgument", "InvalidRequest"})
"""How S3-compatible stores refuse a conditional write or delete that they do not support."""
_FAILURES = (*AWS_ERRORS, ResponseParserError)
_MULTIPART = TransferConfig(preferred_transfer_client="classic")  # a plain copy or upload is limited to 5 GB
_JAVA_ENCRYPTION = {"none": None, "s3": "AES256", "kms": "aws:kms", "dsse-kms": "aws:kms:dsse"}


def _key(location: str) -> str:
    return locations.split(location)[2][1:]


def _is_marker(item: Mapping[str, Any]) -> bool:
    """An object that stands for a folder, as consoles, Hadoop and EMR write them."""
    return bool(item["Key"].endswith(("/", "_$folder$")) and not item["Size"])


def _add_md5(request: Any, **_: Any) -> None:
    """Older S3-compatible stores refuse DeleteObjects with any other checksum."""
    if "Content-MD5" not in request.headers:
        digest = hashlib.md5(request.body, usedforsecurity=False).digest()
        request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _encryption(settings: Mapping[str, str]) -> dict[str, str]:
    """Return a write's encryption arguments, from PyIceberg's properties or Java's, which a REST catalog may send."""
    java = settings.get("s3.sse.type", "none").lower()
    if java not in _JAVA_ENCRYPTION:
        raise ReconcileError(f"`s3.sse.type: {java}` is not supported: use one of {', '.join(_JAVA_ENCRYPTION)}")
    key = settings.get("s3.sse-kms-key-id") or (settings.get("s3.sse.key") if "kms" in java else None)
    method = settings.get("s3.server-side-encryption") or _JAVA_ENCRYPTION[java] or (key and "aws:kms")
    return {name: value for name, value in {"ServerSideEncryption": method, "SSEKMSKeyId": key}.items() if value}


class _Upload(io.BufferedWriter):
    """Buffers a file on local disk, and uploads it when it is closed."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._scratch = tempfile.NamedTemporaryFile(prefix="reconcile-")  # noqa: SIM115
        self._send = send
        super().__init__(io.FileIO(self._scratch.name, "w"))

    def close(self) -> None:
        if not self.closed:
            with self._scratch:
                super().close()
                self._send(self._scratch.name)


@contextlib.contextmanager
def _raising_os_errors(location: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        if error_code(error) in ("NoSuchKey", "404"):  # the reply to a HEAD request has no body to name the error
            raise FileNotFoundError(errno.ENOENT, "No such file", location) from error
        is_denied = http_status(error) in (401, 403) or error_code(error) == "NoSuchBucket"
        is_busy = http_status(error) in (429, 500, 502, 503, 504) or not error_code(error)
        raise (PermissionError if is_denied else ConnectionError if is_busy else OSError)(
            f"{location}: {one_line(error)}"
        ) from error
    except Transient as error:
        raise OSError(f"{location}: {error}") from error


class S3Store(Store):
    def __init__(self, bucket: str, settings: Mapping[str, str]) -> None:
        super().__init__()
        self._bucket = bucket
        self._retry_policy = RetryPolicy.of(settings, "s3")
        self._encryption = _encryption(settings)
        self._aws = Aws("s3", settings)
        self._keys: Any = None
        self._virtual = is_on(settings, "s3.force-virtual-addressing")
        self._proxy = self._aws.setting("proxy-uri")
        self._client = self._aws.client(
            self._retry_policy.retries + 1,
            s3={"addressing_style": "virtual" if self._virtual else "auto"},
            proxies={"http": self._proxy, "https": self._proxy} if self._proxy else None,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)

    @cached_property
    def _endpoint_options(self) -> dict[str, str]:
        """PyArrow's endpoint and region arguments. Unlike boto3, PyArrow follows no redirect to another region."""
        endpoint = self._client.meta.endpoint_url
        region = self._aws.region or "us-east-1"
        if self._aws.endpoint or not is_amazon(endpoint):
            return {"endpoint_override": endpoint, "scheme": urlsplit(endpoint).scheme, "region": region}
        try:
            reply = self._client.head_bucket(Bucket=self._bucket)
        except AWS_ERRORS as error:
            reply = getattr(error, "response", None) or {}  # a refusal names the region too
        return {"region": reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region", region)}

    def filesystem(self) -> Any:
        from pyarrow import fs

        with _raising_os_errors(f"s3://{self._bucket}"):
            keys = self._aws.keys()
        if self._filesystem is None or keys != self._keys:
            identity = keys and {"access_key": keys.access_key, "secret_key": keys.secret_key}
            self._filesystem = fs.S3FileSystem(
                **(identity | {"session_token": keys.token} if keys else {"anonymous": True}),
                **self._endpoint_options,
                connect_timeout=self._retry_policy.connect_timeout,
                request_timeout=max(self._retry_policy.timeout, 1.0),  # it counts whole seconds, and 0 means none
                retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=self._retry_policy.retries + 1),
                force_virtual_addressing=self._virtual,
                proxy_options=self._proxy,
                allow_bucket_creation=False,
                allow_delayed_open=True,
            )
            self._keys = keys
        return self._filesystem

    def read(self, location: str) -> bytes:
        def download() -> bytes:
            body = self._client.get_object(Bucket=self._bucket, Key=_key(location))["Body"]
            try:
                return bytes(body.read())
            except AWS_ERRORS as error:  # boto3 does not retry once the headers have arrived
                raise Transient(one_line(error)) from error

        with _raising_os_errors(location):
            return self._retry_policy.retry(download)

    def size(self, location: str) -> int | None:
        with _raising_os_errors(location):
            try:
                return int(self._client.head_object(Bucket=self._bucket, Key=_key(location))["ContentLength"])
            except AWS_ERRORS as error:
                if http_status(error) != 404:
                    raise
        return None

    def create(self, location: str) -> Any:
        if not self._encryption:
            return super().create(location)

        from pyarrow import PythonFile  # its own S3 streams cannot ask for encryption

        def send(path: str) -> None:
            with _raising_os_errors(location), create_transfer_manager(self._client, _MULTIPART) as transfers:
                transfers.upload(path, self._bucket, _key(location), dict(self._encryption)).result()

        return PythonFile(_Upload(send), mode="w")

    def write(self, location: str, content: bytes) -> None:
        with _raising_os_errors(location):
            self._client.put_object(Bucket=self._bucket, Key=_key(location), Body=content, **self._encryption)

    def write_if_absent(self, location: str, content: bytes) -> None:
        request = {"Bucket": self._bucket, "Key": _key(location), "Body": content, **self._encryption}
        with _raising_os_errors(location):
            try:
                self._client.put_object(**request, IfNoneMatch="*")
            except AWS_ERRORS as error:
                if error_code(error) in _NO_CONDITIONS:
                    super().write_if_absent(location, content)
                elif self.size(location) is None:
                    raise

    def copy(self, source: str, target: str) -> None:
        origin = {"Bucket": locations.split(source)[1], "Key": _key(source)}
        with _raising_os_errors(source), create_transfer_manager(self._client, _MULTIPART) as transfers:
            transfers.copy(origin, self._bucket, _key(target), dict(self._encryption)).result()

    def _pages(self, folder: str, **options: Any) -> Iterator[Any]:
        pages = self._client.get_paginator("list_objects_v2")
        with _raising_os_errors(folder):
            for page in pages.paginate(Bucket=self._bucket, Prefix=_key(folder + "/"), **options):
                # boto3 reads a gateway's HTML as an empty folder, and a truncated page with no token as the last one.
                if page.get("IsTruncated", True) and not page.get("NextContinuationToken"):
                    raise OSError(f"{folder}: the store's answer is not a whole listing (ListObjectsV2)")
                yield page

    def _files(self, folder: str, page: Any) -> list[StoredFile]:
        start = len(_key(folder + "/"))
        return [
            StoredFile(
                f"{folder}/{item['Key'][start:]}",
                item["Size"],
                int(item["LastModified"].timestamp() * 1000),
                item.get("ETag"),
            )
            for item in page.get("Contents", ())
            if not _is_marker(item)
        ]

    def list_files(self, folder: str) -> Iterator[StoredFile]:
        for page in self._pages(folder):
            yield from self._files(folder, page)

    def list_folder(self, folder: str) -> tuple[list[StoredFile], list[str]]:
        start = len(_key(folder + "/"))
        files, folders = [], []
        for page in self._pages(folder, Delimiter="/"):
            files += self._files(folder, page)
            folders += [f"{folder}/{each['Prefix'][start:-1]}" for each in page.get("CommonPrefixes", ())]
        return files, folders

    def holds_files(self, folder: str) -> bool:
        return any(self._files(folder, page) for page in self._pages(folder, PaginationConfig={"PageSize": 50}))

    def delete(self, files: Sequence[str]) -> dict[str, str]:
        return self.delete_unchanged(files, {})

    def delete_unchanged(self, files: Sequence[str], etags: Mapping[str, str]) -> dict[str, str]:
        by_key = {_key(file): etags[file] for file in files if file in etags}
        failed = self._delete_keys(list(dict.fromkeys(map(_key, files))), by_key)
        return {file: failed[_key(file)] for file in files if _key(file) in failed}

    def _delete_keys(self, keys: list[str], etags: Mapping[str, str]) -> dict[str, str]:
        failed: dict[str, str] = {}
        for start in range(0, len(keys), _MAX_KEYS):
            batch = keys[start : start + _MAX_KEYS]
            for attempt in range(self._retry_policy.retries + 1):
                if attempt:
                    self._retry_policy.pause(attempt - 1)
                errors = self._request_deletion(batch, etags)
                final = attempt == self._retry_policy.retries
                batch = [error["Key"] for error in errors if error.get("Code") in _RETRYABLE and not final]
                failed |= {
                    e["Key"]: e.get("Message") or e.get("Code", "failed") for e in errors if e["Key"] not in batch
                }
                if not batch:
                    break
        return failed

    def _request_deletion(self, keys: list[str], etags: Mapping[str, str]) -> list[dict[str, str]]:
        objects = [{"Key": key, "ETag": etags[key]} if key in etags else {"Key": key} for key in keys]
        try:
            reply = self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": objects, "Quiet": True})
        except _FAILURES as error:
            if etags and error_code(error) in _NO_CONDITIONS:
                return self._request_deletion(keys, {})
            return [{"Key": key, "Message": one_line(error)} for key in keys]
        errors = [error for error in reply.get("Errors", []) if error.get("Code") != "NoSuchKey"]
        if etags and errors and all(error.get("Code") in _NO_CONDITIONS for error in errors):
            return self._request_deletion([error["Key"] for error in errors], {})
        return [
            error | {"Message": CHANGED} if error.get("Code") == "PreconditionFailed" else error for error in errors
        ]

    def remove_empty_folders(self, folder: str) -> None:
        """Delete the folder markers that have no file under them."""
        markers, used = [], set()
        for page in self._pages(folder):
            for item in page.get("Contents", ()):
                if _is_marker(item):
                    markers.append(item["Key"])
                else:
                    parent = item["Key"]
                    while (parent := parent.rpartition("/")[0]) and parent not in used:
                        used.add(parent)
        self._delete_keys([key for key in markers if key.removesuffix("_$folder$").rstrip("/") not in used], {})
