import asyncio
import runpy

import httpx

from support import ROOT


def test_the_orders_flow(capsys):
    runpy.run_path(str(ROOT / "examples/orders.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "3 orders came in",
        "order 1 is on its way",
        "order 2 waits for review",
        "order 3 is on its way",
    ]


def test_the_service_answers_overlapping_requests():
    app = runpy.run_path(str(ROOT / "examples/service.py"))["app"]

    async def main():
        async with app.router.lifespan_context(app) as state:
            transport = httpx.ASGITransport(lambda scope, *io: app(scope | {"state": state}, *io))
            async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
                overlapping = (client.put(f"/quotes/{n}", json=["ab"] * n) for n in range(10))
                answers = await asyncio.gather(*overlapping)
                assert [it.json() for it in answers] == [{"total": 2 * n} for n in range(10)]
                assert (await client.put("/quotes/1", json=["ab"])).json() == {"total": 2}
                assert (await client.put("/quotes/1", json=["other"])).status_code == 409

    asyncio.run(main())
