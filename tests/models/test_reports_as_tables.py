"""Tables as reports have them: with subtotals, or in a file for each period."""

import numpy as np
import pandas as pd
import pytest

from wattline import Settings, WattlineError
from wattline.jobs.comparing import read_dataset
from wattline.models.tabular.dataset import Choice

RANDOM = np.random.default_rng(0)
DAYS = [
    pd.DataFrame({"bus": list("abcde"), "date": f"2024-03-{day}", "km": km, "kwh": RANDOM.integers(150, 300, 5)})
    for day, km in zip(range(10, 22), RANDOM.integers(180, 220, (12, 5)), strict=True)
]
PLAIN = pd.concat(DAYS)


def total(rows, label):
    return rows[:1].assign(bus=label, km=rows.km.sum(), kwh=rows.kwh.sum())


def subtotalled(label):
    return pd.concat(part for rows in DAYS for part in (rows, total(rows, label)))


def targets(source):
    return sorted(read_dataset(source, Choice("kwh"), Settings()).target)


@pytest.mark.parametrize(
    "report",
    [
        subtotalled("Total"),
        subtotalled(""),
        subtotalled("Yhteensä")[::-1],
        subtotalled("合计").sort_values("bus"),
        pd.concat([subtotalled("Razem"), total(PLAIN, "Razem")]),
        pd.concat(part for bus, rows in PLAIN.groupby("bus") for part in (rows, total(rows, f"{bus} Total"))),
        pd.concat([total(PLAIN, "Grand total"), PLAIN]),
    ],
)
def test_totals_are_not_learnt_from(report):
    assert targets(report) == sorted(PLAIN.kwh)


def test_a_name_that_only_sounds_like_a_total_is_kept():
    assert targets(PLAIN.replace({"bus": {"a": "Total"}})) == sorted(PLAIN.kwh)


def test_a_folder_is_one_table(tmp_path):
    for day, rows in enumerate(DAYS):
        rows.to_csv(tmp_path / f"{day}.csv", index=False, sep=",;"[day % 2])
    (tmp_path / "depots.csv").write_text("depot,town\nnorth,Bern\n")
    (tmp_path / "notes.json").write_text("[1]")
    assert targets(tmp_path) == sorted(PLAIN.kwh)
    (tmp_path / "charges.csv").write_text("charger,kwh\n1,50\n")
    with pytest.raises(WattlineError, match=r"charges\.csv have different columns"):
        targets(tmp_path)
