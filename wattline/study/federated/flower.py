"""Questions and answers over Flower's gRPC link.

Its SuperLink would have clients run code that the server sends, and then nobody could say what leaves them.
"""

import hmac
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from wattline.config import Federation, is_loopback
from wattline.errors import WattlineError, require
from wattline.study.federated.client import Client, Hello
from wattline.study.federated.client_pool import ClientPool, answer, decode_answer, encode_question

require("flwr", "federated")
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc  # noqa: E402
from flwr.client import Client as FlowerClient  # noqa: E402
from flwr.client import start_client  # noqa: E402
from flwr.common import Code, FitIns, FitRes, Parameters, ReconnectIns, Status  # noqa: E402
from flwr.server import SimpleClientManager  # noqa: E402
from flwr.server.server import fit_clients, reconnect_clients  # noqa: E402
from flwr.server.superlink.fleet.grpc_bidi.grpc_server import start_grpc_server  # noqa: E402
from flwr.supercore import telemetry  # noqa: E402

telemetry.FLWR_TELEMETRY_ENABLED = "0"  # In case the program had imported Flower already.
logging.getLogger("flwr").setLevel(logging.CRITICAL)
log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 32 << 20
"""Chosen as several times the largest model that is sent, which bounds what a peer can make the other hold."""
_HELLO_S = 10
"""How long a client may take over a greeting or a farewell. Chosen short, since neither takes any work."""
_CONNECTING_S = 20
"""How long a client waits for the server to listen. Chosen so that both can be started together."""
_DISCONNECT = b"goodbye:"


def _wrapped(text: bytes) -> Any:
    return Parameters([text], "application/json")


def is_exposed(address: str) -> bool:
    """Whether `address`, as HOST:PORT, is anything but loopback. A malformed one raises `WattlineError`."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) <= 65535):
        raise WattlineError(f"{address!r} is not an address; write it as HOST:PORT.")
    return not is_loopback(host)


def _read(path: Path | None) -> bytes | None:
    return path.read_bytes() if path else None


class Server:
    """Listens for clients at `address`. Off loopback, the `settings` must give it TLS and a token."""

    def __init__(self, address: str, settings: Federation) -> None:
        certificate, key = _read(settings.cert_file), _read(settings.key_file)
        if is_exposed(address) and not (certificate and key and settings.token):
            raise WattlineError(f"{address} is not loopback, so it needs federation.cert_file, key_file and token.")
        if bool(certificate) != bool(key):
            raise WattlineError("Give both federation.cert_file and key_file, or neither.")
        self._settings, self._manager = settings, SimpleClientManager()
        self._clients: dict[str, Any] = {}
        certificates = (certificate, certificate, key) if certificate and key else None
        try:
            self._server = start_grpc_server(
                self._manager, address, max_message_length=MAX_MESSAGE_BYTES, certificates=certificates
            )
        except (SystemExit, RuntimeError):
            raise WattlineError(f"Cannot listen on {address}. It is in use, or the certificate is not valid.") from None
        self.address: str = self._server.bound_address

    @contextmanager
    def gathered(self, count: int, check: Callable[[], object] = lambda: None) -> Iterator[tuple[ClientPool, str]]:
        """Yield a pool of the first `count` clients that may join, and their task.

        Dismiss them afterwards. `check` is called while it waits, and may raise to give up.
        """
        failure = "the server stopped before the model was made"
        try:
            hellos = self._admit(count, check)
            yield ClientPool({hello.name: hello.rows for hello in hellos}, self._deliver), hellos[0].task
            failure = ""
        finally:
            self._dismiss(list(self._clients.values()), failure)
            self._server.stop(grace=1).wait()

    def _admit(self, count: int, check: Callable[[], object]) -> list[Hello]:
        hellos, greeted, deadline = list[Hello](), set[str](), time.monotonic() + self._settings.timeout_s
        while len(hellos) < count and time.monotonic() < deadline:
            check()
            time.sleep(0.05)
            for proxy in [one for one in list(self._manager.all().values()) if one.cid not in greeted][:1]:
                greeted.add(proxy.cid)
                try:
                    text = _exchange({"": proxy}, encode_question(Client.hello), _HELLO_S)[""]
                    hello = decode_answer(Client.hello, text or b"")
                    fault = self._fault(hello, hellos)
                except msgspec.DecodeError:
                    fault = "it did not say who it is"
                if fault:
                    log.warning("Turned a client away: %s.", fault)
                    self._dismiss([proxy], f"it was turned away: {fault}")
                else:
                    log.info("%s joined, with %s rows for training", hello.name, f"{hello.rows:,}")
                    hellos.append(hello)
                    self._clients[hello.name] = proxy
        if len(hellos) < min(count, 2):
            raise WattlineError(f"{len(hellos)} of {count} clients joined in {self._settings.timeout_s:g} s.")
        if len(hellos) < count:
            log.warning("Going on with %d of %d clients.", len(hellos), count)
        return hellos

    def _fault(self, hello: Hello, others: list[Hello]) -> str | None:
        token = self._settings.token
        if token and not hmac.compare_digest(hello.token.encode(), token.get_secret_value().encode()):
            return "federation.token is wrong"
        if not (hello.name.isprintable() and hello.task.isprintable() and 0 < len(hello.name) <= 100):
            return "its name is not plain, short text"
        if hello.name in self._clients:
            return f"the name {hello.name!r} is taken"
        if others and hello.task != others[0].task:
            return f"it has a task ({hello.task}) other than the first client's ({others[0].task})"
        return None

    def _deliver(self, question: bytes) -> dict[str, bytes | None]:
        replies = _exchange(self._clients, question, self._settings.timeout_s)
        for name in [name for name, text in replies.items() if text is None]:
            log.warning("%s dropped out.", name)
            del self._clients[name]
        return replies

    def _dismiss(self, proxies: list[Any], failure: str) -> None:
        _exchange(dict(enumerate(proxies)), _DISCONNECT + failure.encode(), _HELLO_S)
        reconnect_clients([(proxy, ReconnectIns(seconds=None)) for proxy in proxies], len(proxies) + 1, _HELLO_S)


def _exchange(proxies: dict[Any, Any], question: bytes, timeout_s: float) -> dict[Any, bytes | None]:
    instruction = FitIns(_wrapped(question), {})
    results, _ = fit_clients([(proxy, instruction) for proxy in proxies.values()], len(proxies) + 1, timeout_s, 0)
    texts = {proxy.cid: b"".join(result.parameters.tensors) for proxy, result in results}
    return {name: texts.get(proxy.cid) for name, proxy in proxies.items()}


class _Responder(FlowerClient):
    def __init__(self, client: Client) -> None:
        self._client = client
        self.failure = "the server went away"
        self.sent = Counter[str]()

    def fit(self, ins: Any) -> Any:
        question, text = b"".join(ins.parameters.tensors), b""
        if question.startswith(_DISCONNECT):
            self.failure = "".join(filter(str.isprintable, question.removeprefix(_DISCONNECT).decode(errors="replace")))
        else:
            text = answer(self._client, question)
            self.sent.update(answers=1, bytes=len(text))
        return FitRes(Status(Code.OK, ""), _wrapped(text), self._client.rows, {})


def _wait_for(address: str, seconds: float) -> None:
    """The server may be started a little after its clients."""
    (host, _, port), deadline = address.rpartition(":"), time.monotonic() + seconds
    while True:
        try:
            return socket.create_connection((host.strip("[]"), int(port)), seconds).close()
        except OSError as error:
            if time.monotonic() > deadline:
                raise WattlineError(f"No federation server answers at {address} ({error.strerror or error}).") from None
            time.sleep(0.25)


def take_part(client: Client, address: str, settings: Federation) -> dict[str, int]:
    """Answer the server at `address` for this `client`, with the link's `settings`, until it has its model.

    Returns how many `answers` and `bytes` were sent.
    """
    is_secure = is_exposed(address) or settings.ca_file is not None
    client.token = settings.token.get_secret_value() if settings.token else ""
    responder = _Responder(client)
    options = {"insecure": not is_secure, "root_certificates": _read(settings.ca_file)}
    _wait_for(address, min(_CONNECTING_S, settings.timeout_s))
    try:
        start_client(server_address=address, client=responder, grpc_max_message_length=MAX_MESSAGE_BYTES, **options)
    except (grpc.RpcError, StopIteration):
        if not responder.sent:
            hint = "federation.ca_file does not vouch for it" if is_secure else "it needs federation.ca_file"
            raise WattlineError(f"What answers at {address} is no federation server, or {hint}.") from None
    if responder.failure:
        raise WattlineError(f"{client.name} took no part in a finished model: {responder.failure}.")
    return dict(responder.sent)
