import runpy
from concurrent.futures import ThreadPoolExecutor

from fastapi.testclient import TestClient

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
    with TestClient(app) as client, ThreadPoolExecutor(10) as pool:
        answers = pool.map(lambda n: client.put(f"/quotes/{n}", json=["ab"] * n), range(10))
        assert [answer.json() for answer in answers] == [{"total": 2 * n} for n in range(10)]
        assert client.put("/quotes/1", json=["ab"]).json() == {"total": 2}
        assert client.put("/quotes/1", json=["other"]).status_code == 409
