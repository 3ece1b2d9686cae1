import os
import shutil
import signal
from pathlib import Path

import pytest
from cluster import Broker, Site
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from playwright.sync_api import sync_playwright

import wattline

# Numba reads these when it is first imported, here and in each process that a test starts. The cache has a folder of
# its own because tests also run the released version, whose cache does not tell checked code from unchecked.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parent.parent / ".numba_cache")
# A shell's background job ignores SIGINT, and so would each process that a test starts and then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
NEURAL_PACKAGES = ("torch", "rtdl_revisiting_models", "safetensors")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws literals from the modules imported so far, so examples would depend on the order of tests.
assert providers._get_local_constants
providers._get_local_constants = providers.Constants


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the long form of the failure tests")
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (ModuleNotFoundError, wattline.WattlineError) as error:
        if getattr(error, "name", None) in NEURAL_PACKAGES or "wattline[neural]" in str(error):
            pytest.skip("the neural extra is not installed; `make test EXTRAS=dev,neural` runs its tests")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("WATTLINE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("WATTLINE_TEST_DATA does not name the folder of reference recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def missions(data):
    """ZTBus's July and October missions."""
    return sorted((data / "ztbus").glob("B183_*.csv"))


@pytest.fixture(scope="session")
def ztbus_model(data, missions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ztbus") / "model"
    wattline.train(missions[0], folder, dem=data / "dem" / "N47E008.hgt")
    return folder


@pytest.fixture(scope="session")
def fleet():
    """Three simulated buses at 5 Hz. Tests must not change it."""
    return wattline.simulate(buses=3, hours=1.25)


@pytest.fixture(scope="session")
def model(fleet, tmp_path_factory):
    """A bundle trained on the first two of them."""
    folder = tmp_path_factory.mktemp("simulated") / "model"
    wattline.train(fleet[fleet.vehicle_id != "bus-03"], folder)
    return folder


@pytest.fixture(scope="session")
def unseen(fleet):
    return fleet[fleet.vehicle_id == "bus-03"]


@pytest.fixture(scope="session")
def bundle(model):
    return wattline.Bundle.load(model)


@pytest.fixture(scope="session")
def own_broker(tmp_path_factory):
    """A broker that tests may restart."""
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def site(request, tmp_path):
    address = os.environ.get("WATTLINE_TEST_BROKER") or request.getfixturevalue("own_broker").address
    with Site(address, tmp_path) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
