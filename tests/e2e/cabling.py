"""A fabric's links as `softband status` tells them, and as stock ibnetdiscover finds them."""

import re
from typing import Any, NamedTuple

from rig import Fabric, wait_until


class End(NamedTuple):
    guid: int  # of the port
    number: int


class Link(NamedTuple):
    """As seen from its near end, so each cable is two of these."""

    near: End
    far: End
    description: str
    lid: int
    rate: str


def nodes_of(status: Any) -> list[Any]:
    return [*status["switches"], *(each for host in status["hosts"] for each in host["devices"])]


def ports_in_reach(status: Any, host: str) -> list[tuple[Any, Any]]:
    """Each node and port with a link that is up, as far as such links lead from the host."""
    nodes = {node["guid"]: node for node in nodes_of(status)}
    (start,) = [each["devices"][0] for each in status["hosts"] if each["name"] == host]
    found, ports = [start], []
    for node in found:
        for port in node["ports"]:
            if port["physical_state"] == "LinkUp":
                ports.append((node, port))
                if all(node["guid"] != port["peer"]["guid"] for node in found):
                    found.append(nodes[port["peer"]["guid"]])
    return ports


def told_links(status: Any, host: str) -> set[Link]:
    ends = {
        (node["guid"], port["number"]): End(int(port.get("guid", node["guid"]), 16), port["number"])
        for node in nodes_of(status)
        for port in node["ports"]
    }
    return {
        Link(
            ends[node["guid"], port["number"]],
            ends[port["peer"]["guid"], port["peer"]["port"]],
            node["description"],
            port.get("lid", node.get("lid")),
            f"{port['width']}x{port['speed']}",
        )
        for node, port in ports_in_reach(status, host)
    }


def discovered_links(fabric: Fabric, host: str) -> set[Link]:
    pattern = (
        r"^\w+ +(\d+) +(\d+) (0x\w+) (\d+x) (\w+) - \w+ +\d+ +(\d+) (0x\w+) \( '(.*)' - '.*' \)"
    )
    report = fabric.run_on(host, "ibnetdiscover", "-p").stdout
    return {
        Link(End(int(guid, 16), int(n)), End(int(far, 16), int(far_n)), name, int(lid), w + speed)
        for lid, n, guid, w, speed, far_n, far, name in re.findall(pattern, report, re.MULTILINE)
    }


def await_active(fabric: Fabric, host: str) -> Any:
    """Returns the status, once the manager on that host has brought up all that it reaches."""

    def settled() -> Any:
        status = fabric.status()
        active = all(port["state"] == "ACTIVE" for _, port in ports_in_reach(status, host))
        return active and status

    return wait_until(settled, "every link to be active")
