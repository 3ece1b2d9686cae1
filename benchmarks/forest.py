"""Microseconds a row on one thread, with the paper's settings and its six features (simulated data)."""

import subprocess
import time
import timeit
from tempfile import TemporaryDirectory

import numpy as np
import onnxmltools
import onnxruntime
import pandas as pd
import tl2cgen
import treelite
from onnxmltools.convert.common.data_types import FloatTensorType

from benchmarks import workload
from benchmarks.peers.scoring import INPUTS, NativeModels
from wattline import Bundle

ROWS = 100_000


def timed(score):
    return min(timeit.repeat(score, number=1, repeat=5)), np.ravel(score())


def compiled_peers(native, model_file, scratch):
    """Each as a function from rows to seconds and scores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = onnxmltools.convert_lightgbm(native, initial_types=[("x", FloatTensorType([None, len(INPUTS)]))])
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    trees, library = treelite.frontend.from_lightgbm(native), f"{scratch}/forest.so"
    tl2cgen.export_lib(trees, "gcc", library, params={"parallel_comp": 4, "quantize": 1})
    predictor = tl2cgen.Predictor(library, nthread=1)

    def lleaves(inputs):
        files = [f"{scratch}/inputs.npy", f"{scratch}/scores.npy"]
        np.save(files[0], inputs)
        command = [".venv-lleaves/bin/python", "benchmarks/peers/with_lleaves.py", model_file, *files]
        return float(subprocess.check_output(command)), np.load(files[1])

    return {
        "onnxruntime": lambda inputs: timed(lambda: session.run(None, {"x": inputs.astype("f4")})),
        "tl2cgen": lambda inputs: timed(lambda: predictor.predict(tl2cgen.DMatrix(inputs))),
        "lleaves": lleaves,
    }


def main():
    folder = workload.model()
    Bundle.load(folder).predictor.prepare()
    began = time.perf_counter()
    bundle = Bundle.load(folder)
    bundle.predictor.prepare()
    print(f"A new bundle is ready in {time.perf_counter() - began:.2f} s")

    day, native = pd.read_parquet(workload.fleet_day()), NativeModels(folder)
    day["speed_kmh"] /= 3.6
    orders = {
        "bus by bus": day.sort_values(["vehicle_id", "time"])[:ROWS],
        "shuffled": day.sample(ROWS, random_state=0),
    }
    with TemporaryDirectory() as scratch:
        peers = {
            "lightgbm": {"native": lambda rows: timed(lambda: native.lightgbm.predict(rows, num_threads=1))}
            | compiled_peers(native.lightgbm, folder / "motor_torque_nm.lightgbm.txt", scratch),
            "xgboost": {"native": lambda rows: timed(lambda: native.xgboost.inplace_predict(rows))},
        }
        for order, frame in orders.items():
            inputs = np.ascontiguousarray(frame[list(INPUTS)])
            for learner, contenders in peers.items():
                forest = bundle.forests["motor_torque_nm"][learner]
                ours_s, ours = timed(lambda forest=forest, inputs=inputs: forest.predict(inputs.T))
                print(f"{learner}, {order}: Wattline {1e6 * ours_s / ROWS:.2f}")
                for name, contender in contenders.items():
                    seconds, scores = contender(inputs)
                    agreeing = np.isclose(scores, ours, rtol=0, atol=2e-3).mean()
                    # The library is the reference. A compiler may move a few rows across a threshold.
                    assert agreeing >= (1 if name == "native" else 0.9), (name, agreeing)
                    print(f"  {name:12} {1e6 * seconds / ROWS:6.2f} {seconds / ours_s:5.1f}x  {agreeing:.1%} agree")
