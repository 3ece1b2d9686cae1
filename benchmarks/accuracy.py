"""The default recipe and the paper's on unseen, real recordings."""

import numpy as np

import wattline
from benchmarks import recordings

BLANK_S, BLANK_EVERY_S = 300, 600
SPELL_S, SETTLING_S = 1800, 600


def rmse(power, column):
    return np.sqrt(((column - power.measured_kw) ** 2).mean())


def carried_forward(power):
    """The prediction plus the last residual that is a minute old."""
    residual = power.measured_kw - power.predicted_kw
    return power.predicted_kw + residual.groupby(power.vehicle_id).shift(61).fillna(0)


def blank_error_kwh(bundle, records, truth, column):
    """The mean error in energy, over five blank minutes after every five measured ones."""

    def blanks(frame, seconds):
        elapsed = seconds - seconds.groupby(frame.vehicle_id).transform("min")
        return (elapsed // BLANK_EVERY_S).where(elapsed % BLANK_EVERY_S >= BLANK_EVERY_S - BLANK_S)

    blanked = records.assign(power_kw=records.power_kw.where(blanks(records, records.time).isna()))
    power = wattline.replay(blanked, bundle).power.drop(columns="measured_kw")
    power = power.merge(truth[["vehicle_id", "time", "measured_kw"]])
    seconds = (power.time - power.time.min()).dt.total_seconds()
    errors = (power[column] - power.measured_kw).groupby([power.vehicle_id, blanks(power, seconds)])
    return (errors.sum()[errors.size() == BLANK_S] / 3600).abs().mean()


def elapsed_s(power):
    return (power.time - power.groupby("vehicle_id").time.transform("min")).dt.total_seconds()


def spell_errors(power):
    """In energy, over half hours of which at least half was measured off the charger."""
    spells = power.groupby([power.vehicle_id, elapsed_s(power) // SPELL_S])
    sums = spells[["measured_kw", "predicted_kw", "adapted_kw"]].sum()[spells.size() >= SPELL_S / 2]
    errors = 100 * (sums.div(sums.measured_kw, axis=0) - 1).abs().mean()
    return f"{len(sums)} spells {errors.predicted_kw:.2f}%, adapted {errors.adapted_kw:.2f}%"


def main():
    (july, october), (earlier, later) = recordings.missions(), recordings.i3_split()
    dem, blind = {"dem": recordings.dem()}, {"without": ["traction_force_n"]}
    summer = recordings.i3(("A01", "A22"))
    tasks = {
        "ViriCiti": (*recordings.viriciti(), {}),
        "ZTBus": (july, october, dem),
        "ZTBus, no force, elevation tile": (july, october, dem | blind),
        "ZTBus, no force, no tile": (july, october, blind),
        "i3": (earlier, later, {}),
        "i3, with heating power": (earlier, later, {"also": ["heating_kw"]}),
        "i3, summer to winter": (summer, recordings.i3(("B02", "B28")), {}),
        "i3, summer to B23-B28": (summer, recordings.i3(("B23", "B28")), {}),
    }
    for task, (train, test, options) in tasks.items():
        print(task)
        records = recordings.as_frame(test)
        for recipe, bridge in {"paper": "predicted_kw", "default": "adapted_kw"}.items():
            bundle = wattline.train(train, recipe=recipe, **options)
            result = wattline.replay(test, bundle)
            power = result.power.query("mode != 'charging'").dropna(subset="measured_kw")
            settled, trips = power[elapsed_s(power) >= SETTLING_S], result.summary["accuracy"]["trips"]
            columns = {name: power[f"{name}_kw"] for name in ("predicted", "physics", "adapted")}
            errors = ", ".join(
                f"{name} {rmse(power, column):.3f}"
                for name, column in (columns | {"carried forward": carried_forward(power)}).items()
            )
            # A blank cannot be told from a steady value in a signal that is sent on change.
            blanks = "-" if task == "ViriCiti" else f"{blank_error_kwh(bundle, records, power, bridge):.4f} kWh"
            held = settled.measured_kw.between(settled.lower_kw, settled.upper_kw).mean()
            print(
                f"  {recipe:8} RMSE {errors} kW; {trips['count']} trips {trips['predicted_error_pct']:.2f}%; "
                f"{spell_errors(power)}; blanks {blanks}; "
                f"interval {held:.1%}; alarms {result.summary['drift_alarms']}",
                flush=True,
            )
