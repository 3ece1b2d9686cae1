"""`wattline archive`, on Apache Kafka."""

import json

import pandas as pd
from cluster import wait_until
from drives import leg, replay, stand

from wattline import History
from wattline.history.files import is_history


def held(folder, table):
    return History(folder).read(table) if is_history(folder) else pd.DataFrame()


def test_the_topics_are_kept_exactly_once_through_kills(site, model):
    folder, producer = site.folder / "history", site.producer()
    records = leg(0, 300, step=0.5) + stand(300, 700, power_kw=-50, charging=1) + leg(1000, 200, vehicle="other")
    site.worker(model)
    site.send([(b"bus", b"{oops")], producer)
    site.send([(b"bus", b"{}"), (b"bus", b"junk")], producer, "power")
    for part, seconds in ((records[:301], 100), (records[301:900], 500)):
        site.send(part, producer)
        archive = site.run("archive", folder, "--every", 0, WATTLINE_TRIPS__SILENCE_S="600")
        wait_until(lambda: len(held(folder, "records")) > seconds, "a commit")  # noqa: B023
        archive.kill()
        archive.wait()
    site.send(records[900:], producer)
    site.run("archive", folder, "--every", 0)
    wait_until(lambda: len(held(folder, "records")) == len(held(folder, "power")) == 1200, "every second")

    def is_current():
        kept = pd.concat([held(folder, "trips"), held(folder, "stops")])
        published = {name: one["revision"] for name, one in site.latest("trips", "stops").items()}
        return kept.closed.all() and sorted(zip(kept.trip_id, kept.revision, strict=True)) == sorted(published.items())

    wait_until(is_current, "the last revisions")
    power = [json.loads(message.value) for message in site.messages("power") if len(message.value) > 4]
    expected = pd.DataFrame(power).sort_values(["vehicle_id", "time"])
    assert held(folder, "power").predicted_kw.tolist() == expected.predicted_kw.tolist()
    assert held(folder, "records").time.tolist() == held(folder, "power").time.tolist()
    assert held(folder, "sessions").charged_kwh.tolist() == replay(records).sessions.charged_kwh.tolist() != []
    assert held(folder, "rejected").reason.tolist() == ["malformed"]
