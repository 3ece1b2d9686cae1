"""What each partition's engine tells the fleet stage. They are small, and say nothing of single seconds."""

import msgspec


class Summary(msgspec.Struct, tag=True, array_like=True, gc=False):
    vehicle_id: str
    time: float
    model: str


class Stretch(Summary):
    """A few minutes of driving. The symptoms and their noise are shares of the usual power."""

    load: float | None
    gain: float | None
    drag: float | None
    load_noise: float
    gain_noise: float
    drag_noise: float
    standing_load: float | None
    """Given only where there is no effort signal, to tell a load that rests when the bus does."""
    frozen: int
    usual_kw: float


SUMMARY_TYPES = {"stretches": Stretch}
AnySummary = Stretch
