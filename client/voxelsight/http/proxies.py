"""Which proxy, if any, the environment puts between us and a server."""

import ipaddress
from dataclasses import dataclass
from urllib.request import getproxies, proxy_bypass

import httpx

from voxelsight.schemas.errors import InputError


@dataclass(frozen=True)
class Proxy:
    """A proxy's address, and the environment variable that gave it."""

    address: str
    variable: str

    def __str__(self) -> str:
        """Without the password that its address may hold."""
        scheme, _, rest = self.address.partition("://")
        return f"the proxy {scheme}://{rest.rpartition('@')[2]} (from {self.variable})"

    def transport(self, verify: bool) -> httpx.HTTPTransport:
        """A way through it. An address that cannot be used is refused with the remedy."""
        remedy = f"unset {self.variable}, or add the server to NO_PROXY."
        try:
            return httpx.HTTPTransport(proxy=self.address, verify=verify)
        except ImportError as error:
            raise InputError(
                f"Using {self} needs a package for SOCKS. Run `pip install socksio`, {remedy}"
            ) from error
        except (ValueError, httpx.InvalidURL) as error:
            raise InputError(
                f"Cannot use {self}. Give an http://, https:// or socks5:// address, {remedy}"
            ) from error


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def proxy_for(url: str) -> Proxy | None:
    """Never one for loopback: it would be handed the token, and could only reach itself."""
    server, proxies = httpx.URL(url), getproxies()
    if _is_this_machine(server.host) or proxy_bypass(server.netloc.decode()):
        return None
    for scheme in (server.scheme, "all"):
        if address := proxies.get(scheme):
            complete = address if "://" in address else f"http://{address}"
            return Proxy(complete, f"{scheme.upper()}_PROXY")
    return None
