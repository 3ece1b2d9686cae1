"""The fleet page answers only to its own names."""

import urllib.error
import urllib.request

import pytest


def test_the_page_refuses_a_foreign_name_and_takes_the_allowed_ones(site):
    url = site.run("serve", "--port", 0, "--allow-host", "Fleet.example").wait_for(r"at (http://\S+)")[1]

    def status(name):
        with urllib.request.urlopen(urllib.request.Request(url, headers={"Host": name})) as response:
            return response.status

    assert set(map(status, ["localhost:8049", "fleet.example", "FLEET.example:443", "192.0.2.7", "[::1]:80"])) == {200}
    with pytest.raises(urllib.error.HTTPError, match="403"):
        status("other.example")
