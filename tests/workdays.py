"""The working days of a bus that uses exactly 1 kWh a kilometre, from a battery of 200 kWh."""

from drives import T0, leg, replay, stand

from wattline import Settings

DAY, HOUR = 86_400, 3600
SIX = 1_700_028_000 - T0
"""06:00 UTC on 15 November 2023."""
HEADER = "bus,block,departure,arrival,distance\n"


def workday(day, hours=3, kw=36.0, **signals):
    """Out at six, at 36 km/h, in legs that short gaps make trips of. SOC comes in whole percent."""
    start = SIX + day * DAY

    def soc_pct(time):
        return round(100 - kw * min(time - start, hours * HOUR) / HOUR / 2)

    signals = {"step": 20, "soc_pct": soc_pct, "ambient_temp_c": 18} | signals
    driving = leg(start, hours * HOUR, power_kw=kw, route_id=lambda time: "ab"[(time - start) // 1800 % 2], **signals)
    return stand(start - 60, 60, **signals | {"soc_pct": 100, "speed_kmh": 0}) + driving


def rest(day, hours=3, **signals):
    """Standing still, `hours` after six, for long enough to end the trip."""
    return stand(SIX + day * DAY + hours * HOUR, 400, step=20, power_kw=0, **signals)


HISTORY = [record for day in range(-8, 0) for record in workday(day) + rest(day)]


def settings(tmp_path, roster=None, **options):
    if roster:
        (tmp_path / "roster.csv").write_text(HEADER + roster)
        options["charging"] = {"roster": tmp_path / "roster.csv"} | options.get("charging", {})
    return Settings(**options)


def request(tmp_path, records, roster=None, **options):
    """The bus's request at the end of a replay of `records`."""
    return replay(records, config=settings(tmp_path, roster, **options)).charging.set_index("vehicle_id").loc["bus"]
