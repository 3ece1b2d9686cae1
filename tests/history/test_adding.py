"""Adding recordings to a history, against one plain replay of them all."""

import duckdb
import pandas as pd
import pytest
from drives import stand
from workdays import DAY, HEADER, HOUR, SIX, rest, workday

import wattline
from wattline import Bundle, History, Settings, WattlineError
from wattline.web.fleet.saved import load_history

OUTPUTS = ("power", "trips", "stops", "sessions", "drift", "alerts")
FIRST = pd.Timestamp("2023-11-15").date()


def working_day(day, bus="bus"):
    """A morning's work, and a charge across midnight that is heard on some nights and unheard on the others."""
    start = SIX + day * DAY + 17.5 * HOUR
    charge = stand(
        int(start), HOUR, step=20, power_kw=-108, soc_pct=lambda time: round(46 + 54 * (time - start) / HOUR)
    )
    return pd.DataFrame(workday(day) + rest(day) + charge * (day % 2 == 0)).assign(vehicle_id=bus)


DAYS = [pd.concat([working_day(day), *[working_day(day, "spare")] * (day in (0, 3))]) for day in range(4)]
EVERYTHING = pd.concat(DAYS)


def add(folder, records, **options):
    return wattline.replay(records, Bundle.untrained(), into=folder, **options)


def rows(frame):
    keys = [name for name in ("vehicle_id", "time", "start", "trip_id", "kind", "event") if name in frame]
    frame = frame.sort_values(keys).astype(object)
    return frame.where(frame.notna(), None).values.tolist()


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    roster = tmp_path_factory.mktemp("duties") / "roster.csv"
    roster.write_text(HEADER + "bus,1,06:00,09:00,108\n")
    return Settings(charging={"roster": roster})


@pytest.fixture(scope="module")
def plain(config):
    return wattline.replay(EVERYTHING, Bundle.untrained(), config=config)


@pytest.fixture(scope="module")
def history(tmp_path_factory, config):
    add(folder := tmp_path_factory.mktemp("whole") / "history", EVERYTHING, config=config)
    return History(folder)


ORDERS = {
    "at once": [EVERYTHING],
    "day by day": DAYS,
    "out of order, and twice over": [DAYS[2], DAYS[0], DAYS[3], DAYS[0], DAYS[1], EVERYTHING],
    "alternate records": [EVERYTHING[::2], EVERYTHING[1::2]],
    "a signal later": [EVERYTHING.drop(columns="soc_pct"), EVERYTHING[["vehicle_id", "time", "soc_pct", "speed_kmh"]]],
}


@pytest.mark.parametrize("order", ORDERS)
def test_any_order_equals_one_replay(tmp_path, config, plain, history, order):
    for records in ORDERS[order]:
        add(tmp_path, records, config=config)
    added = History(tmp_path)
    assert len(plain.alerts) and len(plain.sessions) > 2
    for name in OUTPUTS:
        assert rows(added.read(name)) == rows(getattr(plain, name)), name
    for name in ("records", "charging"):
        assert added.arrow(name) == history.arrow(name), name
    requests = added.read("charging").groupby("vehicle_id").tail(1)
    for name in ("min_target_soc_pct", "capacity_kwh", "grid_kwh", "flags"):
        assert requests[name].tolist() == plain.charging[name].tolist()


def test_five_records_a_second_are_stored_as_one_and_scored_alike(tmp_path, unseen, bundle):
    wattline.replay(unseen, bundle, into=tmp_path)
    plain, history = wattline.replay(unseen, bundle), History(tmp_path)
    assert len(history.read("records")) == unseen.time.astype(int).nunique()
    for name in ("power", "trips", "stops"):
        assert rows(history.read(name)) == rows(getattr(plain, name)), name
    later = unseen.assign(time=unseen.time + DAY)
    assert set(wattline.replay(later, into=tmp_path).trips.model) == {bundle.id}


def test_the_kept_bundle_is_written_again_only_if_it_is_another_or_damaged(tmp_path, bundle):
    def files_after_adding(model):
        wattline.replay(DAYS[0][:100], model, into=tmp_path)
        assert Bundle.load(tmp_path / "state/model").id == model.id
        return {path: path.stat().st_ino for path in (tmp_path / "state/model").iterdir()}

    files_after_adding(Bundle.untrained())
    files = files_after_adding(bundle)
    assert files_after_adding(bundle) == files
    next(path for path in files if path.suffix == ".npz").write_bytes(b"damaged")
    assert files_after_adding(bundle) != files


def test_a_new_day_runs_alone_and_a_repeated_one_not_at_all(tmp_path):
    add(tmp_path, pd.concat(DAYS[:2]))
    assert [str(day) for day in add(tmp_path, DAYS[2]).summary["days_run"]] == ["2023-11-17", "2023-11-18"]
    assert add(tmp_path, DAYS[1]).summary["days_run"] == []


def test_a_rejected_line_is_listed_once(tmp_path):
    for day in (0, 1):
        (tmp_path / f"{day}.csv").write_text(DAYS[day].to_csv(index=False) + "broken,line\n")
    for files in (["0.csv", "1.csv"], ["1.csv"]):
        add(tmp_path / "history", [tmp_path / name for name in files])
    assert sorted(source[-5:] for source in History(tmp_path / "history").read("rejected").source) == ["0.csv", "1.csv"]


def test_days_are_local(tmp_path):
    add(tmp_path, DAYS[0], config=Settings(fleet={"timezone": "America/Los_Angeles"}))
    evening = History(tmp_path).read("records", "2023-11-14", "2023-11-14")
    assert evening.time.max() == pd.Timestamp("2023-11-14 23:59:40", tz="America/Los_Angeles")
    with pytest.raises(WattlineError, match="America/Los_Angeles"):
        add(tmp_path, DAYS[1])


def test_retention_deletes_only_old_seconds(tmp_path, config, plain):
    config = Settings(charging=config.charging, history={"per_second_days": 2})
    for records in (*DAYS, DAYS[0]):
        add(tmp_path, records, config=config)
    history = History(tmp_path)
    assert history.days("records") == history.days("power") == history.days()[-2:]
    assert rows(history.read("trips")) == rows(plain.trips)


def test_reading_by_day_bus_and_column(history, plain):
    found = history.read("power", "2023-11-18", pd.Timestamp("2023-11-18"), vehicles="spare", columns=["measured_kw"])
    expected = plain.power.query("vehicle_id == 'spare' and time.dt.day == 18")
    assert found.measured_kw.tolist() == expected.measured_kw.tolist() != []
    assert history.read("trips", vehicles=[]).empty and history.read("schedule").empty
    for arguments, cure in {
        ("trip",): "trips",
        ("trips", "15/11"): "2024-01-31",
        ("trips", "2024-01-01", FIRST): "Swap",
    }.items():
        with pytest.raises(WattlineError, match=cure):
            history.read(*arguments)


def test_sql_and_other_tools_read_the_same(history, plain):
    expected = plain.trips[plain.trips.start.dt.date == FIRST].energy_kwh.sum()
    query = "select sum(energy_kwh) as kwh from {} where day = '2023-11-15'"
    assert history.sql(query.format("trips")).kwh[0] == pytest.approx(expected)
    assert duckdb.sql(query.format(f"'{history.path}/trips/*/*.parquet'")).df().kwh[0] == pytest.approx(expected)
    assert len(pd.read_parquet(history.path / "power")) == len(plain.power)
    with pytest.raises(WattlineError, match="nonsense"):
        history.sql("select nonsense from trips")


def test_commands_read_a_range_of_days_as_they_would_its_files(history, plain, config, tmp_path):
    days = EVERYTHING[pd.to_datetime(EVERYTHING.time, unit="s").dt.day.between(16, 17)]
    scores = wattline.evaluate(Bundle.untrained(), history, first="2023-11-16", last="2023-11-17")
    pd.testing.assert_frame_equal(scores, wattline.evaluate(Bundle.untrained(), days))
    plain.trips[plain.trips.start.dt.day <= 17].to_csv(table := tmp_path / "trips.csv")
    blocks = wattline.plan(history, last="2023-11-17", roster=config.charging.roster)
    pd.testing.assert_frame_equal(blocks, wattline.plan(table, config=config))
    forecasts = wattline.backtest(history, "2023-11-17", last="2023-11-17", by_trip=True)
    pd.testing.assert_frame_equal(forecasts, wattline.backtest(table, "2023-11-17"))
    with pytest.raises(WattlineError, match="from 2023-11-15 to 2023-11-18"):
        wattline.train(history, first="2024-01-01")
    with pytest.raises(WattlineError, match="needs a history"):
        wattline.train(days, first="2024-01-01")


def test_the_page_shows_the_fleet_as_a_day_left_it(history):
    bus = load_history(history, Settings(), last="2023-11-16").buses["bus"]
    assert bus.request.issued.startswith("2023-11-16")
    assert pd.Timestamp(bus.activities()[-1].start, unit="s").day == 16
