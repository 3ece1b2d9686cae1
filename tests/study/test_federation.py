"""Federations over Flower's real link, with clients as processes or threads."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
import trustme
from cluster import NEVER_SILENT, wait_until
from drives import command, duties_table, replay, rmse, same_segments
from pages import open_report
from pytest import approx

import wattline
from wattline import Settings, WattlineError
from wattline.config import Federation, Fleet
from wattline.jobs.comparing import read_dataset
from wattline.jobs.progress import QUIET
from wattline.jobs.training import read_sample
from wattline.kafka.broker import free_port
from wattline.models import physics
from wattline.models.tabular.dataset import Choice
from wattline.producers.files import Recordings
from wattline.study.federated import flower
from wattline.study.federated.client_pool import answer
from wattline.study.federated.coordination import Plan, coordinate
from wattline.study.federated.power import DepotClient
from wattline.study.federated.table import TableClient

NEW = duties_table(200, seed=9)


def table_client(seed, kind=TableClient, table=None):
    table = duties_table(200, seed) if table is None else table
    return kind.of(f"city-{seed}", read_dataset(table, Choice("kwh"), Settings()))


def depot(name, records):
    return DepotClient.of(name, read_sample(Recordings(records, Settings()), Settings(), QUIET)[0].frame, Fleet())


def federated(clients, plan, timeout_s=60):
    link = Federation(timeout_s=timeout_s)
    server = flower.Server("127.0.0.1:0", link)
    with ThreadPoolExecutor(len(clients)) as threads:
        for client in clients:
            threads.submit(flower.take_part, client, server.address, link)
        with server.gathered(len(clients)) as (pool, task):
            return coordinate(pool, task, plan, print)


@pytest.fixture
def sent(monkeypatch):
    """Everything that reaches the server, by client."""
    texts, exchange = {}, flower._exchange

    def overheard(proxies, *rest):
        replies = exchange(proxies, *rest)
        for name, text in replies.items():
            texts.setdefault(name, []).append(text)
        return replies

    monkeypatch.setattr(flower, "_exchange", overheard)
    return texts


def numbers_in(texts):
    return np.array(re.findall(rb"-?\d+\.?\d*(?:e-?\d+)?", b" ".join(texts)), float)


def test_a_trial_of_depots_makes_a_bundle_near_the_pooled_one_that_the_worker_serves(fleet, site, browser, tmp_path):
    scores = wattline.federate(fleet[fleet.vehicle_id != "bus-03"], tmp_path, clients=2, rounds=60)
    assert scores.rmse["average"] < 1.05 * scores.rmse["pooled"]
    unseen = fleet[fleet.vehicle_id == "bus-03"][:6000]
    expected = replay(unseen, tmp_path / "model")
    assert rmse(expected.power) < 3
    assert f"{scores.r2['pooled']:.4f}" in open_report(browser, tmp_path, "federation", "losses").inner_text("main")

    unseen.to_parquet(tmp_path / "bus.parquet")
    site.worker(tmp_path / "model", **NEVER_SILENT)
    assert site.run("produce", tmp_path / "bus.parquet", "--speed", "max").wait() == 0
    wait_until(lambda: same_segments(site.latest("trips", "stops"), expected), "the replay's trips")
    assert [row["predicted_kw"] for row in site.values("power")] == list(expected.power.predicted_kw)


def test_physics_from_sums_of_products_is_that_of_all_the_rows():
    random = np.random.default_rng(0)
    names = "speed_ms ambient_temp_c cabin_temp_c pull pull_change shaft_speed running_s heating_kw"
    rows = {name: random.uniform(0, 30, 900) for name in names.split()}
    truth = {"wheels": 0.9, "windings": 0.02, "base": 4, "heating": 0.6}
    measured = physics.power_kw("drivetrain", truth, rows)
    parts = [({name: rows[name][at::3] for name in rows}, measured[at::3]) for at in range(3)]
    found = physics.fit_from_sums(lambda so_far: sum(physics.sums_of_products(*part, so_far) for part in parts), ())
    assert physics.power_kw("drivetrain", found, rows) == approx(measured)


def test_no_reading_place_time_or_vehicle_leaves_a_depot_and_more_data_sends_no_more(fleet, sent):
    small, large = fleet[fleet.vehicle_id == "bus-01"][:3000], fleet[fleet.vehicle_id != "bus-01"]
    clients = [depot("small", small), depot("large", large)]
    federated(clients, Plan(rounds=3))
    assert clients[1].rows > 10 * clients[0].rows
    assert len(numbers_in(sent["large"])) == approx(len(numbers_in(sent["small"])), rel=0.02)
    for client in clients:
        numbers = numbers_in(sent[client.name])
        assert b"bus-0" not in b"".join(sent[client.name])
        for column in (client._frame.time, *(client._frame[name] for name in ("power_kw", "latitude", "longitude"))):
            assert not set(numbers[numbers != 0]) & set(column)


def test_no_cell_or_rare_word_leaves_a_table_and_flower_reports_nothing(sent, monkeypatch):
    hosts, look_up = set(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: hosts.add(host) or look_up("127.0.0.1", *rest))
    table = duties_table(200).assign(route=lambda table: table.route.mask(table.index % 60 == 0, "to the clinic"))
    table[["km", "temp_c", "noise", "kwh"]] += np.random.default_rng(0).random((200, 4))
    federated([table_client(0, table=table), table_client(1)], Plan(rounds=3))
    assert not np.isin(numbers_in(sent["city-0"]), table.drop(columns="route")).any()
    assert b"clinic" not in b"".join(sent["city-0"])
    assert hosts == {"127.0.0.1"}


def test_a_client_answers_nothing_but_its_listed_questions():
    for name in ("_errors", "pooled", "__getattribute__", "sum_products"):
        with pytest.raises(WattlineError, match="does not give"):
            answer(table_client(0), msgspec.json.encode([name, "_train"]))


def test_it_survives_clients_that_drop_out_or_send_wild_or_non_finite_weights(tmp_path):
    def faulty(spoil):
        class Faulty(TableClient):
            def train_alone(self, stopping):
                return TableClient(self.name, self._train, self._validation, self._test).train_alone(stopping)

            def take_round(self, network, number):
                done = super().take_round(network, number)
                done.network.weights[0] = spoil() if number >= 2 else done.network.weights[0]
                return done

        for name in ("take_round", "train_alone"):
            getattr(Faulty, name).__annotations__ = getattr(TableClient, name).__annotations__
        return Faulty

    kinds = [TableClient, TableClient, faulty(lambda: float("nan")), faulty(lambda: 1e200), faulty(lambda: 1 / 0)]
    model, result = federated([table_client(seed, kind) for seed, kind in enumerate(kinds)], Plan(rounds=40))
    incidents = {one["client"]: one["what"] for one in result["incidents"]}
    assert incidents == {"city-2": "sent numbers that were not finite, or did not fit", "city-4": "dropped out"}
    model.save(tmp_path)
    assert (wattline.predict(tmp_path, NEW).predicted - NEW.kwh).abs().mean() < 1.5


def test_the_best_rule_keeps_the_local_model_that_validates_best_and_averaging_stops_once_converged(tmp_path):
    noisy = duties_table(200, 1).assign(kwh=lambda table: table.kwh + np.random.default_rng(0).normal(0, 15, 200))
    model, result = federated([table_client(0), table_client(1, table=noisy)], Plan("best", tolerance=0.2))
    assert (result["best"]["client"], model.metadata.learner) == ("city-0", result["best"]["learner"])
    assert set(result["local_learners"]["city-1"]) == {"mlp", "tree", "elastic-net", "omp"}
    assert result["converged"] and result["rounds"] < 200
    assert [next(iter(result["importance"][method])) for method in ("shap", "lime")] == ["km", "km"]
    model.save(tmp_path)
    assert list(wattline.predict(tmp_path, NEW[:1], budget=1000).at_risk) == [False]


def test_separate_commands_over_tls_turn_away_a_wrong_token(tmp_path):
    authority, address = trustme.CA(), f"127.0.0.1:{free_port()}"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    files = {"CA_FILE": "ca.pem", "CERT_FILE": "server.pem", "KEY_FILE": "server.pem"}
    link = {f"WATTLINE_FEDERATION__{name}": str(tmp_path / file) for name, file in files.items()}
    link["WATTLINE_FEDERATION__TOKEN"] = "correct-horse-7"

    def client(seed, **environment):
        duties_table(200, seed).rename(columns=str.upper if seed else str).to_csv(tmp_path / f"{seed}.csv", index=False)
        options = ("--target", "kwh", "--name", seed, "--server", address)
        return command("federate", "client", tmp_path / f"{seed}.csv", *options, **link | environment)

    with ThreadPoolExecutor() as pool:
        options = ("--clients", 2, "--listen", address, "--rounds", 20, "--out", tmp_path / "out", "--json")
        server = pool.submit(command, "federate", "server", *options, **link)
        first, stranger = pool.submit(client, 0), client(2, WATTLINE_FEDERATION__TOKEN="guess")
        assert stranger.returncode == 2 and "token is wrong" in stranger.stderr
        assert (client(1).returncode, first.result().returncode) == (0, 0)
    assert list(json.loads(server.result().stdout)["clients"]) == ["0", "1"]
    assert "horse" not in server.result().stderr + (tmp_path / "out" / "federation.json").read_text()
    assert (wattline.predict(tmp_path / "out" / "learner", NEW).predicted - NEW.kwh).abs().mean() < 2


def test_a_server_will_not_leave_loopback_without_tls_and_a_token():
    with pytest.raises(WattlineError, match="not loopback"):
        flower.Server("0.0.0.0:0", Federation())
