"""The shipped alerting rules, run by Prometheus's own tool."""

import json
import re
import shutil
import subprocess

import pytest
from drives import ROOT
from prometheus_client import generate_latest

from wattline.stream.monitoring import Metrics

RULES = ROOT / "configs" / "prometheus-rules.yml"
UP, LAG = 'up{job="wattline", instance="a"}', 'wattline_lag_messages{partition="0"}'
AGE, REJECTED = 'wattline_checkpoint_age_seconds{partition="0"}', 'wattline_records_total{outcome="rejected"}'
HEALTHY = {
    UP: "1x30",
    LAG: "900000-20000x30",
    AGE: "600x30",
    'wattline_records_total{outcome="used"}': "0+1000x30",
    REJECTED: "0+10x30",
    "wattline_recoveries_total": "0x20 4x10",
}
FAULTS = {
    "WattlineNoWorker": {UP: "1x20 0x10"},
    "WattlineWorkerDown": {'up{job="wattline", instance="b"}': "1x20 0x10"},
    "WattlinePartitionStuck": {AGE: "0+60x30"},
    "WattlineFallingBehind": {LAG: "0+2000x30"},
    "WattlineRejectingRecords": {REJECTED: "0+100x30"},
    "WattlineTelemetryExpired": {'wattline_rejected_total{reason="expired"}': "_x20 1x10"},
    "WattlineRecoveringOften": {"wattline_recoveries_total": "0+1x30"},
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Debian's prometheus package")
def test_each_fault_fires_its_own_rule_and_no_other(tmp_path):
    def case(series, firing):
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": expected}],
        }

    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == FAULTS.keys()
    cases = [case(HEALTHY, []), *(case(HEALTHY | series, [name]) for name, series in FAULTS.items())]
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    for arguments in (["check", "rules", RULES], ["test", "rules", tmp_path / "cases.yml"]):
        done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_use_only_metrics_that_a_worker_has():
    exposed = re.findall(r"# TYPE (\w+)", generate_latest(Metrics().registry).decode())
    assert set(re.findall(r"wattline_\w+", RULES.read_text())) <= set(exposed)
