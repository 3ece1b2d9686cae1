"""What `demo --live` does."""

from pathlib import Path

from wattline.cli.serving import until_stopped
from wattline.errors import WattlineError
from wattline.jobs import demo_fleet
from wattline.jobs import live_demo as system


def live_demo(port: int, part: str | None, folder: Path, broker: str | None) -> None:
    """Run the whole system with its page on `port`; or, as Compose does, one `part` with `folder` and `broker`."""
    if part not in (None, "setup", "fleet"):
        raise WattlineError(f"--part takes setup or fleet, and got {part!r}.")
    if broker and part != "fleet":
        raise WattlineError("The live demo starts a broker of its own. --broker is only for --part fleet.")
    with until_stopped():
        if part == "setup":
            demo_fleet.set_up(folder)
        elif part == "fleet":
            demo_fleet.drive(folder, broker)
        else:
            system.run(
                port, lambda url: print(f"Simulated buses are live at {url}  (Ctrl-C stops everything)", flush=True)
            )
