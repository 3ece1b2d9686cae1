"""The live demo, as its user starts and stops it."""

import shutil
import signal
import urllib.request

import pytest
from cluster import Site, accepts, wait_until

import wattline


def test_a_dead_charger_shows_as_plugged_in_with_no_power():
    working, dead = (
        wattline.simulate(buses=1, hours=0.1, faults=faults) for faults in ([], [wattline.Fault("dead_charger")])
    )
    assert list(dead.charging) == list(working.charging)
    assert dead.pack_current_a[dead.charging == 1].mean() > 0 > working.pack_current_a[working.charging == 1].mean()


def test_without_java_it_says_what_to_install(tmp_path):
    with Site("127.0.0.1:1", tmp_path) as site:
        demo = site.run("demo", "--live", "--port", 0, PATH=str(tmp_path))
        assert demo.wait() == 2 and "apt install default-jre-headless maven" in demo.log


@pytest.mark.skipif(not (shutil.which("java") and shutil.which("mvn")), reason="needs Java 17 and Maven")
def test_it_shows_a_fault_a_dead_charger_and_a_plan_and_leaves_nothing(tmp_path):
    def shows(path, *texts):
        page = urllib.request.urlopen(url + path).read().decode()
        return all(text in page for text in texts)

    (scratch := tmp_path / "scratch").mkdir()
    with Site("127.0.0.1:1", tmp_path, environment={}) as site:
        demo = site.run("demo", "--live", "--port", 0, TMPDIR=str(scratch))
        try:
            url, port = demo.wait_for(r"http://127\.0\.0\.1:(\d+)/").group(0, 1)
            wanted = 'class="live"', "5 of 7", "a stuck heater", "plugged in but gets no power", "Will not finish"
            wait_until(lambda: shows("", *wanted), "the fleet")
            wait_until(lambda: shows("depot", 'id="timeline"', "Site limit, 300 kW"), "a plan")
        finally:
            demo.send_signal(signal.SIGINT)
            status = demo.wait()
    assert (status, accepts(int(port)), list(scratch.glob("wattline-demo-*"))) == (0, False, [])
