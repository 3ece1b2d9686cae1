"""A federation's server, its clients, and a trial of both on one machine."""

import logging
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import SecretStr

from wattline.config import Federation, Settings
from wattline.errors import WattlineError
from wattline.jobs.comparing import read_table
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.training import read_sample
from wattline.models import bundle
from wattline.models.tabular import trained
from wattline.models.tabular.dataset import MIN_ROWS, Choice, dataset_of
from wattline.models.tabular.reading import Source, common_spelling
from wattline.producers.files import Recordings
from wattline.producers.simulator import Fault, Simulation
from wattline.study.federated import flower, power
from wattline.study.federated.client import Client
from wattline.study.federated.coordination import Plan, coordinate
from wattline.study.federated.power import DepotClient
from wattline.study.federated.table import TableClient
from wattline.web import studies

log = logging.getLogger(__name__)

_MOST_CLIENTS, _MOST_IN_A_TRIAL = 200, 16
"""Chosen limits. A trial's is lower because each of its clients is a process on this machine."""
_CLIMATES = (0, -0.8, -1.6)
"""Sizes of cold snap that give the simulated depots unlike climates, of about 2, 14 and 26 °C."""


def serve(
    address: str, clients: int, plan: Plan, settings: Settings, out: Path, progress: Progress = QUIET
) -> dict[str, Any]:
    """Run a federation's server until it has a model.

    Args:
        address: The HOST:PORT to listen on.
        clients: How many to wait for.
        plan: Which model is kept, and when training stops.
        settings: Give the token, the certificates and the timeout.
        out: The folder for the model and the report.
        progress: Told each step.

    Returns:
        The contents of `federation.json`.
    """
    _check(clients, _MOST_CLIENTS, out)
    server = flower.Server(address, settings.federation)
    log.info("Waiting for %d clients at %s", clients, server.address)
    with server.gathered(clients) as (client_pool, task):
        return _save(*coordinate(client_pool, task, plan, progress.begin), out)


def take_part(
    sources: Sequence[Path], choice: Choice | None, name: str, address: str, settings: Settings, progress: Progress
) -> dict[str, int]:
    """Run one client of a federation until the server has its model.

    Args:
        sources: One table if there is a `choice`, and otherwise recordings.
        choice: The table's target and inputs.
        name: What the server's report calls this client.
        address: The server's HOST:PORT.
        settings: Say how the sources are written, and give the token and the certificates.
        progress: Told each step.

    Returns:
        How many `answers` and `bytes` were sent.
    """
    flower.is_exposed(address)
    client: Client
    if choice:
        dataset = dataset_of(read_table(_only(sources), choice.target, settings, common_spelling), choice)
        if worded := [column.name for column in dataset.columns if column.kind == "category"]:
            log.info("The server will see the common words of %s. --without keeps a column here.", ", ".join(worded))
        client = TableClient.of(name, dataset)
    else:
        sample, _ = read_sample(Recordings(sources, settings), settings, progress)
        client = DepotClient.of(name, sample.frame, settings.fleet, sample.stretches)
        del sample  # The client has its own copy, and may run for long.
    progress.begin(f"Taking part at {address}")
    return flower.take_part(client, address, settings.federation)


def trial(
    sources: Sequence[Source],
    choice: Choice | None,
    by: str | None,
    clients: int,
    plan: Plan,
    settings: Settings,
    out: Path | None,
    progress: Progress = QUIET,
) -> dict[str, Any]:
    """Run a server and its clients on this machine, and train on the pooled rows for comparison.

    Args:
        sources: One table if there is a `choice`, and otherwise recordings. With none, depots are simulated.
        choice: The table's target and inputs.
        by: A column of the table, each of whose values is a client.
        clients: How many to share the data between, without `by`.
        plan: Which model is kept, and when training stops.
        settings: Say how the sources are written.
        out: A folder for the model and the report.
        progress: Told each step.

    Returns:
        The contents of `federation.json`.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    _check(clients, _MOST_IN_A_TRIAL, out)
    if by and not choice:
        raise WattlineError("--by names a column of a table, and so needs --target.")
    participants: Any = (
        _table_clients(_only(sources), choice, by, clients, settings)
        if choice
        else _depot_clients(sources, clients, settings, progress)
    )
    link = Federation(token=SecretStr(secrets.token_hex()), timeout_s=settings.federation.timeout_s)
    server = flower.Server("127.0.0.1:0", link)
    progress.begin(f"Starting {len(participants)} clients")
    # Unlike multiprocessing, loky does not run the caller's script again in each process.
    with ProcessPoolExecutor(len(participants), env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}) as pool:
        running = [pool.submit(flower.take_part, client, server.address, link) for client in participants]
        with server.gathered(len(participants), lambda: [one.result() for one in running if one.done()]) as (
            client_pool,
            task,
        ):
            return _save(
                *coordinate(client_pool, task, plan, progress.begin, type(participants[0]).pooled(participants)), out
            )


def _check(clients: int, most: int, out: Path | None) -> None:
    if not 2 <= clients <= most:
        raise WattlineError(f"This takes 2 to {most} clients, and not {clients}.")
    if out:
        studies.destination(out, "federation")
        bundle.check_replaceable(out / "model")
        trained.check_replaceable(out / "learner")


def _only(sources: Sequence[Source]) -> Source:
    if len(sources) != 1:
        raise WattlineError("With --target, give one table.")
    return sources[0]


def _save(model: bundle.Bundle | trained.TrainedLearner, result: dict[str, Any], out: Path | None) -> dict[str, Any]:
    if out:
        result["saved"] = str(out / ("model" if result["task"] == power.TASK else "learner"))
        with studies.destination(out, "federation").staged() as folder:
            model.save(Path(result["saved"]))
            studies.write_federation(folder, result)
    return result


def _table_clients(
    source: Source, choice: Choice, by: str | None, clients: int, settings: Settings
) -> list[TableClient]:
    table = read_table(source, choice.target, settings)
    dataset = dataset_of(table, choice)
    if by:
        owners = table.read(by, "category")[np.searchsorted(table.lines, dataset.lines)]
        dataset = dataset.only({one.name for one in dataset.columns} - {table.spelling(by)}, "names the client")
    else:
        owners = np.array([f"client-{number + 1}" for number in range(clients)], object)[dataset.ranks() % clients]
    names, counts = np.unique(owners, return_counts=True)
    _check(len(names), _MOST_IN_A_TRIAL, None)
    if counts.min() < MIN_ROWS:
        name = names[counts.argmin()]
        raise WattlineError(f"{table.title}: client {name!r} would have {counts.min()} rows, and needs {MIN_ROWS}.")
    return [TableClient.of(name or "(blank)", dataset.take(np.flatnonzero(owners == name))) for name in names]


def _depot_clients(
    sources: Sequence[Source], clients: int, settings: Settings, progress: Progress
) -> list[DepotClient]:
    """Vehicles are shared out in the order of their names; one vehicle's readings, in that of time."""
    stretches = None
    if sources:
        sample, _ = read_sample(Recordings(sources, settings), settings, progress)
        frame, vehicles, stretches = sample.frame, sample.vehicles, sample.stretches
        slots = sorted(np.unique(frame.slot).tolist(), key=vehicles.__getitem__)
        parts = [np.isin(frame.slot, own) for own in np.array_split(slots, clients)]
        parts = parts if len(slots) >= clients else np.array_split(np.argsort(frame.time, kind="stable"), clients)
        frames = list(map(frame.take, parts))
    else:
        frames = [read_sample(_simulated_depot(number), settings, progress)[0].frame for number in range(clients)]
    return [
        DepotClient.of(f"depot-{number}", frame, settings.fleet, stretches) for number, frame in enumerate(frames, 1)
    ]


def _simulated_depot(number: int) -> Simulation:
    """A small fleet with its own random seed and climate."""
    climate = Fault("cold_snap", size=_CLIMATES[number % len(_CLIMATES)])
    return Simulation(buses=2, days=3, hours=1, seed=number, faults=[climate])
