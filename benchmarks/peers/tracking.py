"""What the Faust peer does with a list of decoded records."""

from collections import defaultdict
from operator import itemgetter

from river.drift import PageHinkley

from benchmarks.peers.scoring import INPUTS, NativeModels


class Tracker:
    def __init__(self, bundle):
        self._models = NativeModels(bundle)
        self._inputs = itemgetter(*INPUTS)
        self._detectors = defaultdict(PageHinkley)
        self._rpm = {}

    def process(self, records, totals):
        changes = []
        for record in records:
            rpm = record["motor_speed_rpm"]
            changes.append(rpm - self._rpm.get(record["vehicle_id"], rpm))
            self._rpm[record["vehicle_id"]] = rpm
        scores = self._models.score(list(map(self._inputs, records)), changes)
        for record, physics, lightgbm, xgboost in zip(records, *(kw.tolist() for kw in scores), strict=True):
            vehicle, measured = (
                record["vehicle_id"],
                record["pack_voltage_v"] * record["pack_current_a"] / 1000,
            )
            detector = self._detectors[vehicle]
            detector.update(measured - lightgbm)
            totals[vehicle] = total = totals[vehicle] + measured / 3600
            yield {
                "vehicle_id": vehicle,
                "time": record["time"],
                "measured_kw": measured,
                "physics_kw": physics,
                "lightgbm_kw": lightgbm,
                "xgboost_kw": xgboost,
                "energy_kwh": total,
                "drift": detector.drift_detected,
            }
