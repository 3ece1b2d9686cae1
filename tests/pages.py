"""Opening reports in a real browser."""

from cluster import PATIENCE_S


def open_report(browser, folder, name="report", plot="agreement"):
    page, trouble = browser.new_page(offline=True), []
    page.set_default_timeout(1000 * PATIENCE_S)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
    page.goto((folder / f"{name}.html").as_uri())
    page.wait_for_selector(f"#{plot} .scatterlayer path", state="attached")
    assert trouble == []
    return page
