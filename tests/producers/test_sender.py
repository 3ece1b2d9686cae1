"""Recordings sent to Apache Kafka."""

import json

import pandas as pd
import pytest
from drives import T0

from wattline import Settings
from wattline.producers.files import Recordings
from wattline.producers.sender import Sender


@pytest.mark.parametrize(("pack_size", "kind"), [(1, dict), (4, list)])
def test_each_bus_is_sent_in_order_in_packs_of_its_own_and_then_signs_off(site, pack_size, kind):
    rows = [{"vehicle_id": bus, "time": T0 + second, "speed_kmh": second} for second in range(9) for bus in "ab"]
    settings = Settings().model_copy(update={"kafka": site.kafka})
    frame = pd.DataFrame([*rows, {"vehicle_id": "a", "time": None, "speed_kmh": 1}])
    Sender(settings, None, pack_size).send(Recordings(frame, settings))

    for bus in "ab":
        *values, last = (json.loads(one.value) for one in site.messages("telemetry") if one.key == bus.encode())
        assert set(map(type, values)) == {kind}
        assert kind is dict or max(map(len, values)) == pack_size
        assert last == {"sign_off": bus}
        sent = [record for record in site.records() if record["vehicle_id"] == bus]
        assert sent == [row for row in rows if row["vehicle_id"] == bus]
    assert [rejection["reason"] for rejection in site.values("rejected")] == ["bad_time"]
