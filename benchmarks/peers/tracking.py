"""What the Faust and Quix peers do with a list of decoded records."""

from operator import itemgetter

from benchmarks.peers.scoring import INPUTS, NativeModels


class Tracker:
    def __init__(self, bundle):
        self.models = NativeModels(bundle)
        self._inputs = itemgetter(*INPUTS)
        self._rpm = {}

    def process(self, records, totals):
        changes, last_rpm = [], self._rpm
        for record in records:
            vehicle, rpm = record["vehicle_id"], record["motor_speed_rpm"]
            changes.append(rpm - last_rpm.get(vehicle, rpm))
            last_rpm[vehicle] = rpm
        scores = self.models.score(list(map(self._inputs, records)), changes)
        for record, physics, lightgbm, xgboost in zip(records, *(kw.tolist() for kw in scores), strict=True):
            vehicle, measured = record["vehicle_id"], record["pack_voltage_v"] * record["pack_current_a"] / 1000
            totals[vehicle] = total = totals[vehicle] + measured / 3600
            yield {
                "vehicle_id": vehicle,
                "time": record["time"],
                "measured_kw": measured,
                "physics_kw": physics,
                "lightgbm_kw": lightgbm,
                "xgboost_kw": xgboost,
                "energy_kwh": total,
            }
