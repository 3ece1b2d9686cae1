"""The fleet page in a real browser."""

import urllib.error
import urllib.request

import msgspec
import pytest
from cluster import Site
from drives import leg, replay, sample_requests
from playwright.sync_api import expect

import wattline

expect.set_options(timeout=30_000)


def open_page(browser, server):
    url, page, trouble = server.wait_for(r"http://127\.0\.0\.1:\d+/")[0], browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith(url) or trouble.append(request.url))
    page.goto(url)
    return page, trouble


def test_a_replays_page_puts_the_bus_at_risk_first(browser, fleet, bundle, tmp_path):
    name = '=<img src=x onerror="document.title=1">'
    (tmp_path / "roster.csv").write_text("bus,block,departure,arrival,distance\nbus-02,far,21:35,09:00,400\n")
    config = wattline.Settings(charging={"roster": tmp_path / "roster.csv"})
    result = replay(fleet.replace({"bus-03": name}), bundle, out=tmp_path / "out", config=config)
    with Site("127.0.0.1:1", tmp_path) as site:
        server = site.run("serve", tmp_path / "out", "--port", 0)
        page, trouble = open_page(browser, server)
        expect(page.locator("#buses tr").first).to_contain_text("bus-02Short by")
        expect(page.locator("#failing")).to_contain_text("Block far")

        page.locator("#buses tr", has_text=name).click()
        expect(page.locator("#name")).to_have_text(name)
        own = result.trips[result.trips.vehicle_id == name]
        expect(page.locator("#trips tr").last).to_contain_text(f"{own.energy_kwh.iloc[0]:.1f}")
        for canvas in ("map", "trace"):
            painted = "(one) => one.getContext('2d').getImageData(0, 0, 999, 999).data.filter(Boolean).length"
            assert page.locator(f"#{canvas}").evaluate(painted) > 2000
        assert (trouble, page.locator("img").count()) == ([], 0)

        for options, status in (({"method": "POST"}, 405), ({"headers": {"Host": "example.org"}}, 403)):
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                urllib.request.urlopen(urllib.request.Request(page.url + "api/fleet", **options))
        server.terminate()
        expect(page.locator("#link")).to_contain_text("Not connected")


def test_the_live_page_follows_a_thousand_buses(browser, site):
    requests = sample_requests(1000)
    site.send([(one.vehicle_id.encode(), msgspec.json.encode(one)) for one in requests], role="charging")
    site.run("worker")
    page, trouble = open_page(browser, site.run("serve", "--port", 0))
    expect(page.locator("#tiles")).to_contain_text("of 1000")
    expect(page.locator("#link")).to_have_text("Live")

    site.send(leg(0, 200, vehicle="late-comer", soc_pct=42, latitude=47, longitude=lambda time: 8 + time / 1e4))
    page.fill("#filter", "late")
    expect(page.locator("#buses")).to_contain_text("42%")
    page.locator("#buses tr").click()
    expect(page.locator("#trips")).to_contain_text("2.0")
    assert trouble == []
