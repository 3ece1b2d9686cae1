"""`wattline notify` against a mail server and a webhook that the tests start on loopback."""

import asyncio
import email
import email.policy
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from cluster import wait_until

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.jobs import notifying
from wattline.kafka.broker import free_port
from wattline.sinks.notifications import notifier
from wattline.sinks.notifications.state_file import claimed

TOKEN = "s3cret-token"
DRIFT = {"scope": "vehicle", "kind": "drag", "size_kw": 4, "size_pct": 10, "likely_cause": "a brake", "model": "m"}


def alert(bus, event="raised", minute=0, **more):
    fields = {"kind": "not_charging", "severity": "critical", "depot": "north", "message": "Check the plug."}
    return {"vehicle_id": bus, "time": f"2024-01-15T01:{minute:02}:00Z", "event": event} | fields | more


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_failing, server.failures = server.failures > 0, server.failures - 1
            server.received += [] if is_failing else [body["message"]]
            self.send_response(503 if is_failing else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.failures = [], 0
        server.url = f"json://user:{TOKEN}@127.0.0.1:{server.server_port}/{TOKEN}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mail():
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    controller = Controller(inbox := Inbox(), "127.0.0.1", free_port())
    controller.start()
    inbox.url = f"mailto://127.0.0.1:{controller.port}?from=wattline@example.org&to=depot@example.org"
    yield inbox
    controller.stop()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(notifier, "_RETRY_S", 0.01)

    def made(alerts, drift=()):
        (tmp_path / "summary.json").write_text('{"format": 1, "timezone": "Asia/Shanghai"}')
        for name, rows in {"alerts": alerts, "drift": drift, "charging": ()}.items():
            (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path

    return made


def finish(job):
    """In a thread of its own, since a browser test may have left an event loop running in this one."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, job).result()


def notify(folder, **routes):
    settings = Settings(notify={"routes": routes})
    finish(notifying.notify(folder, settings.notify.routes, settings, None))


def test_a_folder_is_sent_once_by_severity_and_depot(folder, mail, webhook):
    alerts = [alert("bus-1"), "junk", alert("bus-2", depot="south"), alert("bus-2", "cleared", 30, depot="south")]
    results = folder(alerts, [alert("bus-3") | DRIFT])
    routes = {"all": {"url": mail.url}, "night": {"url": webhook.url, "severity": "critical", "depots": ["north"]}}
    shown = []
    finish(notifying.dry_run(results, {}, Settings(), None, shown.append))
    assert not (results / "state").exists()
    notify(results, **routes)
    notify(results, **routes)
    assert webhook.received == ["New:\nCritical: bus-1 (north), not charging since 15 Jan 09:00 CST. Check the plug."]
    assert [one["Subject"] for one in mail] == ["Wattline: not charging, bus-1 (2 new, 1 cleared)"]
    for text in (shown[0], mail[0].get_body(["plain"]).get_content()):
        assert "+4.0 kW (+10%). Likely cause: a brake." in text and "until 15 Jan 09:30 CST" in text


def test_a_name_stays_text(folder, mail):
    notify(folder([alert("<b>7</b>\r\nBcc: @everyone")]), all={"url": mail.url + "&format=html"})
    html = mail[0].get_body(["html"]).get_content()
    assert "&lt;b&gt;7" in html and "<b>" not in html and "@everyone" not in html
    assert (mail[0]["Subject"], mail[0]["Bcc"]) == ("Wattline: alerts (1 new)", None)


def test_a_route_that_fails_is_retried_and_holds_up_no_other(folder, mail, webhook, caplog):
    results, routes = folder([alert("bus-1")]), {"mail": {"url": mail.url}, "hook": {"url": webhook.url}}
    webhook.failures = 4
    with pytest.raises(WattlineError, match="Nothing reached hook"):
        notify(results, **routes)
    notify(results, **routes)
    assert (len(mail), len(webhook.received)) == (1, 1)
    assert "503" in caplog.text and TOKEN not in caplog.text
    assert not any(TOKEN in path.read_text() for path in results.glob("state/wattline/*.json"))


def test_mistakes_are_refused_without_showing_a_secret(folder, webhook):
    results, settings = folder([]), Settings()
    with pytest.raises(WattlineError, match="route 'ops'") as error:
        notify(results, ops={"url": f"nothing://{TOKEN}"})
    assert TOKEN not in str(error.value)
    with pytest.raises(WattlineError, match="nobody to tell"):
        notify(results)
    routes = notifying.routes_of(settings, [webhook.url])
    with pytest.raises(WattlineError, match="not the state"):
        finish(notifying.notify(results, routes, settings, results / "alerts.jsonl"))
    with claimed(results / "sent.json"), pytest.raises(WattlineError, match="another `wattline notify`"):
        finish(notifying.notify(results, routes, settings, results / "sent.json"))
    notifying.send_trial(routes)
    assert webhook.received == ["Alerts for this route will arrive here."]


@pytest.fixture
def start(site, webhook, tmp_path):
    site.environment |= {"WATTLINE_NOTIFY__GROUP_S": "0.5", "WATTLINE_NOTIFY__ROUTES__OPS__URL": webhook.url}
    return lambda *more, **environment: site.run("notify", "--state", tmp_path / "sent.json", *more, **environment)


def test_nothing_is_lost_or_repeated_across_a_kill(site, webhook, start):
    site.send([alert("past"), alert("past", "cleared", 1), alert("bus-1")], role="alerts")
    first = start()
    first.wait_for("Sent to ops")
    webhook.failures = 1000
    site.send([alert("bus-2")], role="alerts")
    first.wait_for("did not take a message")
    first.kill()
    first.wait()
    site.send([alert("bus-3") | DRIFT, alert("bus-3", "cleared", 5) | DRIFT], role="drift")
    webhook.failures = 0
    start().wait_for("Sent to ops")
    assert [re.findall(r"bus-\d|past", text) for text in webhook.received] == [["bus-1"], ["bus-2", "bus-3"]]
    assert TOKEN not in first.log


def test_it_notices_a_missing_broker_and_then_missing_workers(site, webhook, start):
    def was_told(heading, words):
        return any(re.search(rf"{heading}:\n(.+\n)*.*{words}", text) for text in webhook.received)

    site.environment["WATTLINE_NOTIFY__STOPPED_AFTER_S"] = "3"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        first = start("--broker", f"127.0.0.1:{unused.getsockname()[1]}")
        first.wait_for("Sent to ops: Wattline: broker down")
    first.terminate()
    assert first.wait(20) == 0
    start()
    wait_until(lambda: was_told("New", "workers down") and was_told("Cleared", "broker down"), "the missing workers")
    assert not was_told("Cleared", "workers down")
    site.run("worker")
    wait_until(lambda: was_told("Cleared", "workers down"), "the workers' return")
