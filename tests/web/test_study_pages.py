"""The pages of the studies, in a real browser."""

from drives import duties_table
from pages import open_report

import wattline


def test_the_study_and_the_explanation_draw_offline(browser, fleet, bundle, tmp_path):
    scores = wattline.evaluate(bundle, fleet, tmp_path)
    page = open_report(browser, tmp_path, "evaluation", "agreement")
    assert page.locator(".js-plotly-plot").count() == page.locator(".plot").count() >= 6
    assert f"{scores.r2['physics']:.4f}" in page.inner_text("main")

    trips = wattline.explain(bundle, fleet[:10_000], tmp_path)
    page = open_report(browser, tmp_path, "explanation", "beeswarm")
    assert page.locator(".js-plotly-plot").count() == page.locator(".plot").count() >= 9
    assert f"no other whole trip to compare {trips.trip_id[0]} with" in page.inner_text(".notice")

    trips = wattline.explain(bundle, fleet.groupby("vehicle_id").head(3000), tmp_path)
    page = open_report(browser, tmp_path, "explanation", "beeswarm")
    assert page.locator(".js-plotly-plot").count() == page.locator(".plot").count() >= 10
    assert len(trips) == 3 and trips.trip_id[0] in page.inner_text("table")


def test_a_comparison_draws_offline_and_its_columns_stay_text(browser, tmp_path):
    name = '</script><img src=x onerror="document.title=1">'
    table = duties_table().rename(columns={"km": name}).replace({"route": {"b": "<b>7</b>"}})
    ranking = wattline.compare(table, "kwh", tmp_path, learners=["ridge", "mlp"], folds=2)
    page = open_report(browser, tmp_path, "comparison", "agreement")
    assert page.locator(".js-plotly-plot").count() == page.locator(".plot").count() == 15
    assert all(text in page.inner_text("main") for text in (name, "route = <b>7</b>", f"{ranking.r2['mlp']:.3f}"))
    assert name in page.locator("#shap .ytick").all_text_contents()
    assert page.locator("img").count() == 0
