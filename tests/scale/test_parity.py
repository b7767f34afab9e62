"""A change of profile changes where a pipeline runs, and nothing else."""

from pathlib import Path

import pytest

from scale.orders import outcome_of

servers, heavy = pytest.mark.servers, pytest.mark.heavy


def test_the_local_outcome_is_the_one_that_the_others_are_held_to():
    outcome = outcome_of("local", {}, partitioned=True)
    assert [row[0] for row in outcome["tables"]["curated"][1]] == [1, 3, 6, 8]
    assert outcome["counts"]["raw"][1] == {"INVALID_ID": 1, "INVALID_KIND": 1}
    assert outcome["counts"]["priced"][1] == {"DEAR": 1, "DUPLICATE_EMAIL": 1, "INVALID_EMAIL": 1}
    assert {"on_retry", "on_quarantine"} < {call.hook for call in outcome["callbacks"]}


@pytest.mark.parametrize(
    "back_ends",
    [
        pytest.param("postgresql", marks=servers),
        pytest.param("postgresql s3", marks=servers),
        pytest.param("dask", marks=heavy),
        pytest.param("dask partitioned", marks=heavy),
        pytest.param("dask partitioned postgresql s3", marks=[heavy, servers]),
        pytest.param("spark", marks=heavy),
        pytest.param("spark postgresql s3", marks=[heavy, servers]),
    ],
)
def test_outputs_rejects_and_callback_order_are_the_same(back_ends, request):
    names, settings = back_ends.split(), {}
    for name in set(names) - {"partitioned"}:
        settings |= request.getfixturevalue(f"on_{name}")
    elsewhere = outcome_of("elsewhere", settings, partitioned="partitioned" in names)
    assert elsewhere == outcome_of("local", {})
    assert not list(Path("elsewhere/state").glob("runs/*"))


@heavy
@pytest.mark.parametrize("back_end", ["dask", "spark"])
def test_a_key_that_repeats_across_files_is_rejected_everywhere(back_end, request):
    outcome_of("first", {})
    with Path("incoming/b.csv").open("a") as file:
        file.write("003,gus@example.com,100,web,2026-01-05T10:00:00,\n")
    local = outcome_of("local", {})
    assert local["counts"]["raw"][1]["DUPLICATE_ID"] == 1
    settings = request.getfixturevalue(f"on_{back_end}")
    assert outcome_of("elsewhere", settings, partitioned=back_end == "dask") == local
