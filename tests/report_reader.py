"""A person at the report's page, in a real browser."""

import contextlib
from pathlib import Path

_AT_REST = "() => document.querySelector('main').dataset.shows === location.hash && !document.querySelector('progress')"
TOO_WIDE = """async () => {
    // Charts are drawn in the frame after their box has got its width.
    await new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)));
    return [...document.querySelectorAll('main :not(svg *), main svg text')].filter(element => {
        const own = element.getBoundingClientRect(), chart = element.ownerSVGElement?.getBoundingClientRect();
        if (!chart) return own.right > document.documentElement.clientWidth + 1;
        return own.width > 0 && (own.left < chart.left - 1 || own.right > chart.right + 1);
    }).map(element => element.outerHTML.slice(0, 120));
}"""
"""What sticks out of the window, and each label that sticks out of its chart."""


class Reader:
    """Fails on any script error, and on any request but to the page's own address."""

    def __init__(self, page):
        self.page, self.trouble, self.base = page, [], ""
        page.set_default_timeout(20_000)
        page.on("pageerror", self.trouble.append)
        page.on("console", lambda message: "Content Security" in message.text and self.trouble.append(message.text))
        page.on("request", lambda asked: self.base.rpartition("/")[0] in asked.url or self.trouble.append(asked))

    def open(self, base, view=""):
        self.page.goto("about:blank")
        self.base = base.as_uri() if isinstance(base, Path) else base
        self.page.goto(f"{self.base}#/{view}")
        return self.text()

    def text(self):
        self.page.wait_for_function(_AT_REST, timeout=90_000)
        assert self.trouble == []
        return self.page.locator("body").inner_text()

    def click(self, name, role="link"):
        self.page.get_by_role(role, name=name).first.click()
        return self.text()

    def sign_in(self, server, token, view=""):
        self.open(f"http://127.0.0.1:{server.port}/report/report.html", view)
        if self.page.get_by_role("button", name="Sign out").count():
            self.click("Sign out", "button")
        self.page.locator("[type=password]").fill(token)
        self.page.keyboard.press("Enter")
        return self.text()

    def press(self, name, within=None):
        """A button, by its whole name."""
        (within or self.page).get_by_role("button", name=name, exact=True).first.click()
        return self.text()

    def download(self, name, within=None):
        with self.page.expect_download() as saving:
            (within or self.page).get_by_role("button", name=name).first.click()
        return Path(saving.value.path()).read_bytes()

    def all(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]


@contextlib.contextmanager
def at_a_desk(chromium):
    with contextlib.closing(chromium.new_page(viewport={"width": 1200, "height": 900}, locale="en-GB")) as page:
        yield Reader(page)
