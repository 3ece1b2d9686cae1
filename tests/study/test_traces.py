from datetime import date

import duckdb
import pytest
from drives import leg, replay

from wattline.config import Fleet
from wattline.study.report import traces
from wattline.study.report.findings import Findings, choose_period
from wattline.study.report.source import read_source


@pytest.mark.parametrize("step", [1, 20])
def test_the_sample_has_the_lowest_hashes_even_in_a_folder_named_like_a_pattern(tmp_path, monkeypatch, step):
    monkeypatch.setattr(traces, "_SAMPLE_ROWS", 50)
    folder = tmp_path / "day=1" / "run [1]*"
    power = replay(leg(0, 3000, step=step, power_kw=lambda time: time / 100), out=folder).power
    replay(leg(0, 60), out=folder.with_name("run 1"))

    source = read_source(folder)
    period = choose_period(source, "UTC", date.min, date.max)
    lowest = duckdb.from_df(power).order("hash(time, vehicle_id)").limit(50).df()
    assert Findings(source, period, Fleet()).traces.sample.measured_kw.tolist() == lowest.measured_kw.tolist()
