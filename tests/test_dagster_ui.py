"""`meterlake ui` in a real browser."""

import re

import browser
import pytest
from playwright.sync_api import expect
from support import efile, series, wait_for

pytestmark = pytest.mark.slow


def shows(page, url, text):
    def visible():
        page.goto(url)
        try:
            expect(page.get_by_text(text).first).to_be_visible(timeout=8000)
        except AssertionError:
            return False
        return True

    return wait_for(visible, 150)


def test_a_dropped_file_turns_its_day_green_a_short_one_fails_a_check_and_a_backfill_runs(site):
    site.now = None
    site.run()
    with browser.page() as page, browser.dagster_ui(site.folder) as url:
        site.drop(*efile(series(range(100, 124))))
        site.drop(*efile(series([1, 2], "M2"), declared=3))
        wait_for(lambda: site.totals() == [23] * 4, 120)

        # The day lies before the first partition that the UI started with, so the definitions must reload themselves.
        asset = f"{url}/assets/servicedata/servicedata_15min?view=partitions&partition=2024-03-04"
        shows(page, asset, "dagster/partition_row_count")
        expect(page.get_by_text("Materialized", exact=True).first).to_be_visible()
        shows(page, f"{url}/assets/intake/deliveries?view=checks&checkDetail=row_count", "Failed")
        expect(page.get_by_text("It declares 3 rows but has 2").first).to_be_visible()

        page.goto(asset)
        page.get_by_text("Materialize…").first.click()
        page.get_by_text("Show all partitions").click()
        page.get_by_placeholder(re.compile("^ex:")).last.fill("[2024-03-04...2024-03-06]")
        page.keyboard.press("Enter")
        page.get_by_text(re.compile("^Launch (1 run|backfill)")).click()
        wait_for(lambda: site.one("SELECT count(*) FROM compute_log WHERE reason = 'rebuild'"), 150)
        shows(page, f"{url}/runs?view=BACKFILLS", re.compile("^(Success|Completed)"))
