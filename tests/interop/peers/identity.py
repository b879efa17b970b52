"""A real OpenID provider: the `oidc-provider` package, with its own login pages."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from playwright.sync_api import Page

from harness.process import NODE, running

SECRET = "a secret: with + and %"


@contextmanager
def serve_provider() -> Iterator[tuple[str, Callable[[str], None]]]:
    """Yields its issuer, and a function that registers the console's redirect URI."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running("node", NODE / "oidc-provider.ts", SECRET, **pipes) as child:
        assert child.stdout
        lines = child.stdout

        def register(redirect: str) -> None:
            print(redirect, file=child.stdin, flush=True)
            assert "ready\n" in lines

        yield lines.readline().strip(), register


def log_in(page: Page, login: str) -> None:
    """Goes through the provider's login, and its consent if it asks for that."""
    page.locator("[name=login]").fill(login)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    consent = page.get_by_role("button", name="Continue")
    arrived = page.get_by_role("link", name="Holdpoint")
    consent.or_(arrived).wait_for()
    if consent.is_visible():
        consent.click()
    arrived.wait_for()
