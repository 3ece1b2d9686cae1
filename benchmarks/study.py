"""The paper's study at its own scale on the simulator, and on the real recordings. Pages go to out/bench/study."""

import pandas as pd

import wattline
from benchmarks import recordings, workload


def main():
    three_weeks = pd.read_parquet(workload.history())
    fortnight = three_weeks[three_weeks.time < three_weeks.time.min() + 14 * 86_400 - 3600]
    (july, october), (earlier, later) = recordings.missions(), recordings.i3_split()
    tasks = {"simulated": (fortnight, three_weeks), "ztbus": (july, [july, october]), "i3": (earlier, earlier + later)}
    for name, (train, everything) in tasks.items():
        scores = wattline.evaluate(wattline.train(train), everything, workload.FOLDER / "study" / name, study=True)
        print(f"{name}\n{scores.round(4).to_string()}", flush=True)
