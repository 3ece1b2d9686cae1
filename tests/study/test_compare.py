"""Ranking learners on tables, against scikit-learn, SciPy and tables whose formula is known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from drives import command, duties_table
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn import feature_selection, linear_model, metrics, model_selection, neighbors

import wattline
from wattline import Settings, WattlineError
from wattline.jobs.comparing import read_dataset
from wattline.models.learners import LEARNERS
from wattline.models.tabular.dataset import Choice
from wattline.models.tabular.preparation import Preparation, Preparing
from wattline.study.tables.protocols import PROTOCOLS

TABLE = duties_table()


def linear(table, target="kwh", **options):
    return wattline.compare(table, target, learners="linear", **options)


def test_the_command_ranks_the_quick_learners_and_shows_its_progress(tmp_path):
    TABLE.to_csv(tmp_path / "duties.csv", index=False)
    done = command("compare", tmp_path / "duties.csv", "--target", "KWH", "--json")
    learners = json.loads(done.stdout)["learners"]
    assert [one["r2"] for one in learners] == sorted((one["r2"] for one in learners), reverse=True)
    assert learners[0]["name"] in ("linear", "ridge") and learners[0]["rmse"] == approx(1, abs=0.1)
    assert learners[-1]["rmse_sd"] == approx(np.std([fold["rmse"] for fold in learners[-1]["folds"]], ddof=1))
    assert "Fold 5 of 5" in done.stderr


def test_scores_coefficients_and_tests_equal_scikit_learns():
    ranking = linear(TABLE, protocol="linear-ridge", folds=1)
    train, test = model_selection.train_test_split(pd.get_dummies(TABLE, dtype=float), test_size=0.2, random_state=42)
    model = linear_model.LinearRegression().fit(train.drop(columns="kwh"), train.kwh)
    predicted, found = model.predict(test.drop(columns="kwh")), ranking.loc["linear"]
    relative = predicted / test.kwh - 1
    expected = {
        "r2": metrics.r2_score(test.kwh, predicted),
        "mae": metrics.mean_absolute_error(test.kwh, predicted),
        "rmse": metrics.root_mean_squared_error(test.kwh, predicted),
        "mape_pct": 100 * metrics.mean_absolute_percentage_error(test.kwh, predicted),
        "explained_variance": metrics.explained_variance_score(test.kwh, predicted),
        "msre": np.mean(relative**2),
        "rmspe_pct": np.sqrt(np.mean((100 * relative) ** 2)),
    }
    assert {name: found[name] for name in expected} == approx(expected)
    assert list(found.coefficients.values()) == approx([*model.coef_, model.intercept_], abs=1e-6)

    numbers, about = train[["km", "temp_c", "noise"]], pd.DataFrame(ranking.attrs["input_statistics"])
    assert list(about.p[:3]) == approx(feature_selection.f_regression(numbers, train.kwh)[1])
    assert about.f[3] == approx(stats.f_oneway(*(train.kwh[train[f"route_{one}"] > 0] for one in "abc")).statistic)
    others = numbers[["temp_c", "noise"]]
    assert about.vif[0] == approx(
        1 / (1 - linear_model.LinearRegression().fit(others, train.km).score(others, train.km))
    )


def test_grid_search_picks_what_scikit_learns_does_and_no_search_leaves_a_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untied = TABLE.km + np.random.default_rng(0).random(len(TABLE)) / 10
    table = pd.DataFrame({"a": pd.to_timedelta(untied, "min"), "b": pd.to_timedelta(20 - TABLE.temp_c, "min")})
    ranking = wattline.compare(table.assign(kwh=TABLE.kwh), "kwh", protocol="charging-stacking")
    hours, _, kwh, _ = model_selection.train_test_split(
        table / pd.Timedelta("1h"), TABLE.kwh, test_size=0.2, random_state=42
    )
    grid = {"n_neighbors": range(3, 12, 2), "weights": ["uniform", "distance"], "metric": ["euclidean", "manhattan"]}
    search = model_selection.GridSearchCV(neighbors.KNeighborsRegressor(), grid, scoring="neg_mean_squared_error")
    assert set(ranking.settings["knn-grid"].values()) == set(search.fit(hours, kwh).best_params_.values())
    assert len(ranking) == 6 and (ranking.r2 > 0.95).all()
    assert list(tmp_path.iterdir()) == []


def test_identifiers_and_what_is_computed_from_the_target_are_left_out_and_named():
    table = TABLE.assign(
        ObjectId=np.arange(1000, 1300),
        ticket=[f"T{number}" for number in range(300)],
        city="Boulder",
        co2_kg=(TABLE.kwh * np.where(TABLE.index < 200, 0.42, 0.77)).round(3),
        cost=0.3 * TABLE.kwh + 2,
        kwh_per_km=TABLE.kwh / TABLE.km,
    )
    ranking = linear(table)
    assert ranking.attrs["columns_left_out"] == {
        **dict.fromkeys(("ObjectId", "ticket"), "an identifier"),
        **dict.fromkeys(("co2_kg", "cost"), "computed from the target"),
        "city": "the same in every row",
        "kwh_per_km": "giving the target away together with km",
    }
    assert ranking.r2["linear"] == linear(TABLE).r2["linear"]
    assert linear(table, inputs=["cost"]).r2["linear"] == approx(1)


GAUGE = pd.Series(np.random.default_rng(5).normal(80, 4, len(TABLE)))


@pytest.mark.parametrize(
    ("extra", "leaks"),
    [
        ({"kWh/km": (TABLE.kwh / TABLE.km).round(3)}, {"kWh/km"}),
        ({"km_per_kwh": TABLE.km / TABLE.kwh}, {"km_per_kwh"}),
        ({"traction": TABLE.kwh - GAUGE / 4, "aux": GAUGE / 4}, {"traction", "aux"}),
        ({"soc_start": GAUGE.round(), "soc_end": (GAUGE - TABLE.kwh / 2).round()}, {"soc_end"}),
        ({"Cost": (0.15 * TABLE.kwh).round()}, {"Cost"}),
        ({"heat_index": TABLE.temp_c + TABLE.noise, "toll": "$" + GAUGE.round(2).astype(str)}, set()),
    ],
)
def test_columns_that_give_the_target_away_are_left_out_and_no_others(extra, leaks):
    assert set(linear(TABLE.assign(**extra)).attrs["columns_left_out"]) == leaks


def test_a_row_of_totals_and_a_date_of_building_change_nothing():
    table = TABLE.assign(start=pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.index * 7, "h"))
    built = np.resize(["2019-03-01", "2020-05-01", "2021-07-01"], len(table))
    assert linear(table.assign(built=built), without=["built"]).r2["linear"] == linear(table).r2["linear"]
    assert (
        linear(pd.concat([TABLE, TABLE[["km", "kwh"]].sum().to_frame().T])).r2["linear"] == linear(TABLE).r2["linear"]
    )


def test_a_duty_unlike_any_in_training_is_never_called_safe(tmp_path):
    wattline.compare(TABLE, "kwh", tmp_path, learners="tree", folds=2)
    duties = TABLE[:3].assign(km=[20, 250, None])
    found = wattline.predict(tmp_path / "learner", duties, budget=150)
    assert (list(found.at_risk), list(found.p_over_budget.isna())) == ([False, True, True], [False, True, True])


def test_the_transformer_gets_a_report_with_its_loss_curve(tmp_path):
    wattline.compare(TABLE[:40], "kwh", tmp_path, learners="ft-transformer", folds=1, inputs=["km"])
    assert len(json.loads((tmp_path / "comparison.json").read_text())["learners"][0]["losses"]) > 10


@given(st.integers(0, 1000), st.integers(1, 5), st.booleans())
def test_no_split_parts_repeated_rows_or_trains_on_the_future(seed, copies, is_timed):
    table = duties_table(40, seed).assign(case=np.arange(40.0) ** 2)
    if is_timed:
        table["start"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
            np.random.default_rng(seed).permutation(40) // 2, "D"
        )
    table = pd.concat([table] * copies).sample(frac=1, random_state=seed)
    dataset = read_dataset(table, Choice("kwh", without=["start"] * is_timed), Settings())
    splits = [(table.iloc[train], table.iloc[test]) for train, test in PROTOCOLS["default"].splits(dataset)]
    assert len(splits) == 5
    for train, test in splits:
        assert not set(train.case) & set(test.case)
        assert not is_timed or train.start.max() < test.start.min()


def test_nothing_is_learnt_from_the_test_rows():
    _, test = model_selection.train_test_split(TABLE.index, test_size=0.2, random_state=42)
    table = TABLE.assign(km=TABLE.km.mask(TABLE.index % 9 == 0))
    spoilt = table.copy()
    spoilt.loc[test, ["km", "route"]] = [1e4, "z"]
    one, other = (linear(own, protocol="ft-transformer").coefficients["linear"] for own in (table, spoilt))
    assert one == other


def test_an_outlier_is_clipped_a_skewed_input_logged_and_a_ratio_found():
    random = np.random.default_rng(1)
    table = pd.DataFrame({"km": random.uniform(5, 60, 600), "kmh": random.uniform(8, 40, 600)})
    table = table.assign(load=random.lognormal(0, 1.5, 600), cold=random.normal(0, 5, 600), noise=random.random(600))
    table["kwh"] = (
        table.km + 15 * table.km / table.kmh + 9 * np.log(table.load) + 3 * table.cold + random.normal(0, 1, 600)
    )
    table["miles"] = table.km / 1.609 + random.normal(0, 1, 600)
    table.loc[::60, "cold"] = 838
    plain, selected = linear(table), linear(table, select=True)
    treatments = {row["name"]: row["treatment"] for row in selected.attrs["input_statistics"]}
    assert [treatments[name] for name in ("cold", "load", "noise")] == ["clipped", "log", "dropped"]
    assert "dropped" in (treatments["km"], treatments["miles"])
    assert {"km / kmh", "miles / kmh"} & set(treatments) and selected.rmse["linear"] < 0.9 * plain.rmse["linear"]


def test_planning_takes_only_what_is_known_at_plug_in():
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.index * 7, "h")
    stay = pd.to_timedelta((TABLE.kwh + 5 * TABLE.noise).round(), "min")
    table = TABLE[["kwh", "route"]].assign(unplugged=start + stay, plugged=start, charging=stay, soc_end=TABLE.km)
    assert linear(table).r2["linear"] > 0.9
    inputs = linear(table, planning=True).attrs["inputs"]
    assert inputs == ["route", "plugged: hour", "plugged: weekday", "plugged: month"]


@pytest.mark.parametrize(
    "save",
    [
        lambda table, path: table.to_csv(path, index=False, sep=";", decimal=",", na_rep="?", encoding="utf-8-sig"),
        lambda table, path: path.write_text(
            "Duties of 2024\n\n" + table.to_csv(index=False).replace("\n", "\n,,,,,\n\n")
        ),
        lambda table, path: table.rename(columns=str.upper).to_csv(path, date_format="%d.%m.%Y %H:%M"),
        lambda table, path: table.to_csv(path, index=False, sep="\t", date_format="%d %b %Y %I:%M %p"),
        lambda table, path: table.assign(start=(table.start - pd.Timestamp(0)).dt.total_seconds()).to_csv(
            path, index=False
        ),
        lambda table, path: table.assign(
            start=(table.start - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"),
            route=table.route.mask(table.index % 9 == 0, table.route.str.upper()),
        ).to_csv(path, index=False),
        lambda table, path: table.to_excel(path.with_suffix(".xlsx"), index=False),
        lambda table, path: table.to_parquet(path.with_suffix(".parquet")),
        lambda table, path: table.to_json(path.with_suffix(".jsonl"), orient="records", lines=True, date_format="iso"),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_scores(save, tmp_path):
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.index * 7, "h")
    table = TABLE.assign(start=start, km=TABLE.km.mask(TABLE.index % 30 == 7))
    save(table, tmp_path / "duties.csv")
    found = linear(next(tmp_path.iterdir()))
    assert found.rmse["linear"] == approx(linear(table).rmse["linear"])
    assert found.attrs["split"].startswith("by time")


def test_bad_rows_are_counted_and_the_rest_are_used(tmp_path):
    (tmp_path / "duties.csv").write_text(TABLE.to_csv(index=False) + "1,2\n9,9,a,0,lots\nfar,9,a,0,30\n")
    found = linear(tmp_path / "duties.csv").attrs
    assert (found["rows"], found["cells_unreadable"]) == (301, {"km": "1, first on line 304"})
    assert list(found["rows_left_out"].values()) == ["1, first on line 302", "1, first on line 303"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE[:12], {}, "has 12 usable rows for 'kwh', and needs 30"),
        (TABLE[:0], {}, "has 0 usable rows"),
        (TABLE.assign(kwh=5), {}, "is 5 in every row"),
        (TABLE.assign(kwh=None), {}, "no readable target: 300"),
        (TABLE.assign(kwh=TABLE.route), {}, "holds text, such as"),
        (TABLE.rename(columns={"kwh": "kwhs"}), {}, "no column 'kwh'. Did you mean 'kwhs'"),
        (TABLE[["kwh"]].assign(wh=TABLE.kwh * 1000), {}, "wh is computed from the target"),
        (pd.concat([TABLE[:3]] * 20), {}, "too many of its rows are alike"),
        (TABLE, {"learners": "rigde"}, "Did you mean 'ridge'"),
        (TABLE, {"protocol": "charging-stacking"}, "takes times and durations"),
    ],
)
def test_a_table_that_cannot_be_learnt_from_gets_one_message(table, options, message):
    with pytest.raises(WattlineError, match=message):
        wattline.compare(table, "kwh", **options)


def test_explanations_of_a_linear_model_are_its_terms(tmp_path):
    found = linear(TABLE, out=tmp_path)
    explanation, slopes = found.attrs["explanation"], found.coefficients["linear"]
    for sizes in explanation["importance"].values():
        assert (max(sizes, key=sizes.get), min(sizes, key=sizes.get)) == ("km", "noise")
    for name in ("km", "temp_c"):
        sample = explanation["sample"][name]
        assert np.polyfit(sample["value"], sample["shap"], 1)[0] == approx(slopes[name])
    assert explanation["importance"]["sensitivity"]["km"] == approx(1.2 * TABLE.km.std(), rel=0.15)


@pytest.mark.parametrize(
    ("name", "target", "protocol", "learner", "least"),
    [
        ("automobile", "city-mpg", "linear-ridge", "ridge", 0.92),
        ("ev_energy", "Energy_Consumption_kWh", "ft-transformer", "linear", 0.94),
        ("boulder_charging", "Energy__kWh_", "charging-stacking", "knn", 0.83),
        ("city_traffic", "Energy Consumption", "federated", "mlp", 0.95),
    ],
)
def test_the_papers_tables(data, name, target, protocol, learner, least):
    ranking = wattline.compare(data / "tables" / f"{name}.csv", target, protocol=protocol, learners=learner, folds=1)
    assert ranking.r2[learner] > least
    if name == "boulder_charging":
        leaks = [one for one, why in ranking.attrs["columns_left_out"].items() if why == "computed from the target"]
        assert (leaks, len(ranking.attrs["inputs"])) == (["GHG_Savings__kg_", "Gasoline_Savings__gallons_"], 5)


def test_xgboost_is_no_different_for_skipping_the_zeros_of_words():
    inputs = {"km": np.arange(300.0) % 7, "route": np.array(list("abcde") * 60, object)}
    target = inputs["km"] + np.tile([0, 9, 2, 30, -7], 60) + np.random.default_rng(0).normal(size=300)
    samples = Preparation.fitted(inputs, target, Preparing(scale=False)).samples(inputs, target)
    settings = replace(LEARNERS["xgboost"].settings, trees=40, subsample=1)
    sparse, dense = (
        LEARNERS["xgboost"].fit(one, None, settings).predict(samples.inputs)
        for one in (samples, replace(samples, categories=()))
    )
    assert sparse == approx(dense, abs=1e-3)


def test_a_large_table_is_ranked_as_its_formula_says():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"km": random.uniform(1, 20, 110_000), "riders": random.uniform(0, 10, 110_000)})
    table["kwh"] = table.km * (1 + 0.1 * table.riders) + random.normal(size=len(table))
    ranking = wattline.compare(table, "kwh", learners=["ridge", "extra-trees", "lightgbm"], folds=1)
    # A line leaves the product of the two inputs' deviations, whose variance is 2.5.
    assert dict(ranking.rmse) == approx({"lightgbm": 1, "extra-trees": 1.05, "ridge": 3.5**0.5}, abs=0.06)
    assert "samples of 5,000" in ranking.attrs["split"]
