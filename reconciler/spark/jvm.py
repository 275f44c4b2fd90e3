"""The one JVM that this process starts for Spark."""

import atexit
import contextlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from reconciler.core.errors import ReconcileError
from reconciler.core.project import Environment
from reconciler.core.secrets import is_secret_key, one_line
from reconciler.spark.settings import start_settings

_CAUSE = re.compile(r"^(?:Exception in thread \S+ |Error: |\s*(?=java\.lang\.\w+Error))(.+)", re.MULTILINE)
_SECONDS_TO_STOP = 10
_LOGGED_LINES = 200

log = logging.getLogger(__name__)
_logs: list[Path] = []


def log_tail() -> None:
    """Log the end of the JVM's own log, if --debug is on."""
    for path in _logs if log.isEnabledFor(logging.DEBUG) else ():
        lines = [line for line in path.read_text(errors="replace").splitlines() if not line.lstrip().startswith("at ")]
        log.debug("Spark's log ends:\n%s", "\n".join(lines[-_LOGGED_LINES:]))


def running_session(environment: Environment, *, needs_iceberg: bool) -> Any:
    """Return a session, starting the JVM if needed. If the calling program has started Spark, its session is used."""
    import pyspark
    from pyspark.sql import SparkSession

    if pyspark.SparkContext._active_spark_context is None:
        try:  # prefer to start with Iceberg's jars, since a later step may need them
            _start(start_settings(environment, pyspark.__version__))
        except ReconcileError:
            if needs_iceberg:
                raise
            _start(start_settings(environment, pyspark.__version__, iceberg=False))
    return SparkSession.builder.getOrCreate()


def _start(settings: dict[str, str]) -> None:
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=Path(home, "bin") if home else None):
        where = f"JAVA_HOME is {home}, which holds none" if home else "there is none on the PATH"
        raise ReconcileError(f"Spark needs Java 17 or 21, and {where}. Install it, or use a Spark Connect `remote`")
    folder = Path(tempfile.mkdtemp(prefix="reconcile-spark-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    settings = {"spark.sql.warehouse.dir": str(folder / "warehouse"), **settings}
    # `launch_gateway` puts its settings on a command line, which every user can read, so secrets are set afterwards.
    later = {k: v for k, v in settings.items() if is_secret_key(k) or k.startswith("spark.sql.catalog.")}
    at_launch = [(key, value) for key, value in settings.items() if key not in later]
    _logs[:] = [folder / "spark.log"]
    with _logs[0].open("w") as output:
        try:
            gateway = SparkContext._gateway or launch_gateway(  # type: ignore[no-untyped-call]
                SparkConf(loadDefaults=False).setAll(at_launch), {"stdout": output, "stderr": output}
            )
        except RuntimeError as error:
            raise ReconcileError(f"Spark did not start: {_cause(_logs[0].read_text(errors='replace'))}") from error
    atexit.register(_stop, gateway)
    SparkContext(conf=SparkConf(_jvm=gateway.jvm).setAll(list(later.items())), gateway=gateway)


def _cause(output: str) -> str:
    if missing := re.search(r"unresolved dependency: ([^\s:]+)", output):
        return f"cannot download {missing[1]}. Put the jars' paths in `spark.conf` under spark.jars"
    found = _CAUSE.search(output)
    return one_line(found[1] if found else output.strip().rpartition("\n")[2])


def _stop(gateway: Any) -> None:
    """Close the JVM's input, which makes it exit. The same happens by itself if this process is killed."""
    if process := gateway.proc:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            process.stdin.close()
            process.wait(_SECONDS_TO_STOP)
        process.kill()
