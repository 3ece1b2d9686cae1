"""One Apache Kafka node on loopback, run from its Maven artefacts."""

import base64
import logging
import os
import re
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

from wattline.errors import WattlineError

log = logging.getLogger(__name__)

KAFKA_VERSION = "4.1.1"
_JAVA_VERSION = 17
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>wattline</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def _user_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "wattline"


def default_folder() -> Path:
    """Where the local broker keeps its topics, unless it is told otherwise."""
    return _user_folder("XDG_DATA_HOME", ".local/share") / "kafka"


def free_port(wanted: int = 0) -> int:
    """Raises OSError if the wanted port is taken."""
    with socket.create_server(("127.0.0.1", wanted)) as server:
        return server.getsockname()[1]


def _java() -> str:
    java = shutil.which("java")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr if java else ""
    version = re.search(r'version "(\d+)', said)
    if not java or not version or int(version[1]) < _JAVA_VERSION:
        raise WattlineError(
            f"The broker needs Java {_JAVA_VERSION} or newer on the PATH, and Maven (mvn) for its first run. "
            "On Debian or Ubuntu: apt install default-jre-headless maven."
        )
    return java


def kafka_jars() -> Path:
    """The folder of Kafka's jars and those it needs, which Maven fetches once."""
    jars = _user_folder("XDG_CACHE_HOME", ".cache") / f"kafka-{KAFKA_VERSION}"
    if jars.is_dir():
        return jars
    maven = shutil.which("mvn")
    if not maven:
        raise WattlineError("The broker needs Maven (mvn) to fetch Kafka. On Debian or Ubuntu: apt install maven.")
    log.info("Fetching Apache Kafka %s with Maven, once", KAFKA_VERSION)
    jars.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        Path(scratch, "pom.xml").write_text(_POM)
        fetch = [maven, "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        _run(fetch, "Maven could not fetch Kafka", cwd=scratch)
        if not jars.is_dir():
            Path(scratch, "jars").rename(jars)
    return jars


def _run(command: list[str], failure: str, cwd: str | None = None) -> None:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise WattlineError(f"{failure}: {(done.stdout + done.stderr).strip()[:500]}")


def prepare(port: int, folder: Path, overrides: Mapping[str, str] | None = None) -> list[str]:
    """Set up the folder, and return the command that runs the broker."""
    java = _java()
    try:
        free_port(port)
    except OSError:
        raise WattlineError(f"Port {port} is in use. Choose another with --port.") from None
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    controller = f"127.0.0.1:{free_port()}"
    properties = {
        "process.roles": "broker,controller",
        "node.id": "1",
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
        "log.dirs": (folder / "data").as_posix(),
        "num.partitions": "4",
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.num.partitions": "1",
        "offsets.topic.replication.factor": "1",
        "transaction.state.log.num.partitions": "1",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
    } | dict(overrides or {})
    properties["listeners"] = properties["listeners"].format(controller=controller)
    config = folder / "server.properties"
    text = "".join(f"{key}={value}\n" for key, value in properties.items())
    config.write_text(text, "latin-1", "backslashreplace")

    jvm = [java, "-cp", str(kafka_jars() / "*"), "-Xmx1g", "-Djava.net.preferIPv4Stack=true"]
    jvm += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    if not (folder / "data" / "meta.properties").exists():
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "--config", str(config)]
        _run([*jvm, "-XX:TieredStopAtLevel=1", *storage], f"{folder}: Kafka could not format its storage")
    return [
        *jvm,
        "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        "kafka.Kafka",
        str(config),
    ]
