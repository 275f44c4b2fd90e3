"""A Hive Metastore's Thrift service, from Hive 2.3 to 4."""

import contextlib
import getpass
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from reconciler.core.errors import MissingExtra, ReconcileError
from reconciler.core.secrets import one_line
from reconciler.remote.properties import is_on
from reconciler.remote.retries import RetryPolicy, Transient, settled_write

try:
    from hive_metastore import ttypes
    from hive_metastore.ThriftHiveMetastore import Client
    from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated
    from thrift.protocol.TProtocol import TProtocolException
    from thrift.Thrift import TApplicationException, TException
    from thrift.transport import TSocket, TTransport
except ImportError as error:
    raise MissingExtra("A Hive Metastore", "hive") from error

__all__ = ["LONGEST_COMMENT", "LONGEST_PROPERTY", "Metastore", "Refused", "ttypes"]

LONGEST_COMMENT = 256
LONGEST_PROPERTY = 4000

_DEFAULT_PORT = 9083
_BATCH = 200
_CAPABILITIES = ttypes.ClientCapabilities([ttypes.ClientCapability.INSERT_ONLY_TABLES])
"""Hive 3 refuses even to describe an insert-only table unless the client declares that it supports them."""
_LONGEST_IDLE = 10.0
"""Seconds for which an idle connection is kept. A write on one that the server closed has an unknown outcome."""

# These locks are global, because the Iceberg and Hive backends each have their own client.
_creating_a_database = threading.Lock()
_updating_a_database = threading.Lock()


class Refused(ReconcileError):
    """The metastore rejected the call, and changed nothing."""

    def __init__(self, error: Exception) -> None:
        self.absent = isinstance(error, ttypes.NoSuchObjectException)
        self.exists = isinstance(error, ttypes.AlreadyExistsException)
        super().__init__(f"the metastore refused: {_message(error)}")


def _message(error: Exception) -> str:
    return one_line(getattr(error, "message", None) or error)


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[start : start + _BATCH] for start in range(0, len(names), _BATCH))


class Metastore:
    """A Thrift client that is safe to share among threads, because each call borrows a connection of its own."""

    def __init__(self, uri: str, settings: Mapping[str, str] | None = None) -> None:
        self.uri = uri
        self._settings = settings or {}
        self._retry_policy = RetryPolicy.of(self._settings)
        self._hosts = [self._host(each.strip()) for each in uri.split(",")]
        self._idle: list[tuple[Any, Any, float]] = []

    @staticmethod
    def _host(uri: str) -> tuple[str, int]:
        with contextlib.suppress(ValueError):
            parts = urlsplit(uri)
            if parts.scheme == "thrift" and parts.hostname:
                return parts.hostname, parts.port or _DEFAULT_PORT
        raise ReconcileError(f"a metastore's address has the form thrift://host:9083, not {uri}")

    def repeatable(self, method: str, *arguments: Any) -> Any:
        """Call `method` with retries. Use it for a read, or for a write that is safe to send twice."""
        return self._retry_policy.retry(lambda: self.call(method, *arguments))

    def once(self, method: str, *arguments: Any) -> Any:
        """Call `method` so that it acts at most once. After a `Transient` that is `maybe_done`, check if it did."""
        return self._retry_policy.retry(lambda: self.call(method, *arguments), repeatable=False)

    def call(self, method: str, *arguments: Any) -> Any:
        """Call `method` with no retry."""
        client, transport = self._borrow()
        try:
            reply = getattr(client, method)(*arguments)
        except (TTransport.TTransportException, TProtocolException, TApplicationException, OSError, EOFError) as error:
            transport.close()
            self.close()  # the idle connections are probably broken too
            raise Transient(f"no answer from the metastore at {self.uri}: {_message(error)}") from error
        except TException as error:
            self._idle.append((client, transport, time.monotonic()))
            if isinstance(error, ttypes.MetaException):  # raised for any failure, even after the change committed
                raise Transient(f"the metastore failed: {_message(error)}") from error
            raise Refused(error) from error
        self._idle.append((client, transport, time.monotonic()))
        return reply

    def _borrow(self) -> tuple[Any, Any]:
        with contextlib.suppress(IndexError):
            while True:
                client, transport, since = self._idle.pop()
                if time.monotonic() - since < _LONGEST_IDLE:
                    return client, transport
                transport.close()
        for host, port in self._hosts:
            try:
                return self._connect(host, port)
            except (TException, OSError, EOFError) as error:
                reason = _message(error)
        raise Transient(f"cannot reach the metastore at {self.uri}: {reason}", maybe_done=False)

    def _connect(self, host: str, port: int) -> tuple[Any, Any]:
        wire = TSocket.TSocket(host, port)
        if kerberos := is_on(self._settings, "hive.kerberos-authentication"):
            service = self._settings.get("hive.kerberos-service-name", "hive")
            try:
                transport = TTransport.TSaslClientTransport(wire, host=host, service=service)
            except ImportError as error:
                raise ReconcileError("Kerberos needs a package: pip install 'pyiceberg[hive-kerberos]'") from error
        else:
            transport = TTransport.TBufferedTransport(wire)
        wire.setTimeout(self._retry_policy.connect_timeout * 1000)
        try:
            transport.open()
        except Exception as error:  # the Kerberos libraries' errors share no base class
            if not kerberos or isinstance(error, TException | OSError | EOFError):
                raise
            raise ReconcileError(f"cannot sign in with Kerberos: {_message(error)}. Run kinit first") from error
        wire.setTimeout(self._retry_policy.timeout * 1000)
        client = Client(TBinaryProtocolAccelerated(transport))
        if ugi := self._settings.get("ugi"):
            user, _, groups = ugi.partition(":")
            client.set_ugi(user, groups.split(",") if groups else [])
        return client, transport

    def _find(self, method: str, *arguments: Any) -> Any:
        try:
            return self.repeatable(method, *arguments)
        except Refused as refusal:
            if refusal.absent:
                return None
            raise

    def table(self, database: str, name: str) -> Any:
        """The Thrift `Table`, or None. Hive 4 has no `get_table`."""
        reply = self._find("get_table_req", ttypes.GetTableRequest(database, name, _CAPABILITIES))
        return reply and reply.table

    def tables(self, database: str) -> Iterator[Any]:
        for names in _batches(self._find("get_all_tables", database) or []):
            request = ttypes.GetTablesRequest(database, names, _CAPABILITIES)
            yield from self.repeatable("get_table_objects_by_name_req", request).tables

    def partitions(self, database: str, name: str) -> Iterator[Any]:
        for names in _batches(self._find("get_partition_names", database, name, -1) or []):
            yield from self.repeatable("get_partitions_by_names", database, name, names)

    def partition(self, table: Sequence[str], values: Sequence[str]) -> Any:
        """The Thrift `Partition`, or None."""
        return self._find("get_partition", *table, list(values))

    def database(self, name: str) -> Any:
        """The Thrift `Database`, or None."""
        return self._find("get_database", name)

    def ensure_database(self, name: str, location: str | None = None) -> None:
        """Create the database if it is missing.

        If two creations race, the metastore undoes the loser's by deleting the folder, with everything that the winner
        has put there since. So threads take turns, and so do processes if the metastore has locks.
        """
        if self.database(name) is not None:
            return
        with _creating_a_database, contextlib.ExitStack() as held:
            with contextlib.suppress(Transient, Refused):
                held.enter_context(self.locked(name, "reconcile_create_database"))
            if self.database(name) is None:
                new = ttypes.Database(name=name, locationUri=location, parameters={})
                settled_write(
                    lambda: self.once("create_database", new), lambda: self.database(name) is not None
                ).require_done()

    def update_database(self, name: str, updates: Mapping[str, str], removals: set[str]) -> None:
        with _updating_a_database:  # the call replaces all parameters
            database = self.repeatable("get_database", name)
            kept = {key: value for key, value in (database.parameters or {}).items() if key not in removals}
            database.parameters = kept | dict(updates)
            self.repeatable("alter_database", name, database)

    @contextlib.contextmanager
    def locked(self, database: str, name: str) -> Iterator[int]:
        """Hold the exclusive table lock that Hive and Iceberg writers take, and yield its id."""
        agent = f"reconcile-{uuid.uuid4()}"
        component = ttypes.LockComponent(
            type=ttypes.LockType.EXCLUSIVE, level=ttypes.LockLevel.TABLE, dbname=database, tablename=name
        )
        request = ttypes.LockRequest(
            component=[component], user=getpass.getuser(), hostname=socket.gethostname(), agentInfo=agent
        )
        try:
            lock = self.once("lock", request)
        except Transient as failure:
            self._release_lost_lock(database, name, agent)
            failure.maybe_done = False
            raise
        try:
            self._wait_for(lock)
            yield lock.lockid
        finally:
            with contextlib.suppress(ReconcileError):  # the work is done, and the lock will expire
                self.repeatable("unlock", ttypes.UnlockRequest(lockid=lock.lockid))

    def _wait_for(self, lock: Any) -> None:
        deadline, pause = time.monotonic() + self._retry_policy.timeout, 0.02
        while lock.state == ttypes.LockState.WAITING and time.monotonic() < deadline:
            time.sleep(pause := min(pause * 1.5, 1.0))
            lock = self.repeatable("check_lock", ttypes.CheckLockRequest(lockid=lock.lockid))
        if lock.state != ttypes.LockState.ACQUIRED:
            raise ReconcileError(
                f"another writer has held the table's lock in the metastore for {self._retry_policy.timeout:g} s. "
                "Apply again. If that writer was killed, its lock expires after hive.txn.timeout"
            )

    def _release_lost_lock(self, database: str, name: str, agent: str) -> None:
        with contextlib.suppress(ReconcileError):
            for lock in self.call("show_locks", ttypes.ShowLocksRequest(dbname=database, tablename=name)).locks or []:
                if lock.agentInfo == agent:
                    self.repeatable("unlock", ttypes.UnlockRequest(lockid=lock.lockid))

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[1].close()
