"""A flow with a fan-out and a branch. Run it with `python examples/orders.py`."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

from tailrace import TransientError, current, node, tap, when


@dataclass
class Order:
    number: int
    total: Decimal


@node
def from_shop() -> list[Order]:
    return [Order(1, Decimal("19.90")), Order(2, Decimal("2400.00"))]


@node(maximum_attempts=3, retry_delay_seconds=0.1)
async def from_marketplace() -> list[Order]:
    await asyncio.sleep(0.01)
    if current().attempt == 1:
        raise TransientError("The marketplace is busy.")
    return [Order(3, Decimal("75.00"))]


@node
def merge(sources: tuple[list[Order], list[Order]]) -> list[Order]:
    return [order for orders in sources for order in orders]


@node
def audit(orders: list[Order]) -> None:
    print(f"{len(orders)} orders came in")


def is_large(order: Order) -> bool:
    return order.total > 1000


@node
def hold(order: Order) -> str:
    return f"order {order.number} waits for review"


@node(idempotent=False)  # So it never starts twice, whatever happens to the process.
def ship(order: Order) -> str:
    return f"order {order.number} is on its way"


dispatch = when(is_large, hold).otherwise(ship)
orders = ((from_shop & from_marketplace) >> merge >> tap(audit) >> dispatch.each(limit=4)).named(
    "orders"
)

if __name__ == "__main__":
    print(*orders.run().value, sep="\n")
