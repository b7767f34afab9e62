from typing import Any


def note_retry(context: dict[str, Any]) -> None:
    print(f"Try {context['ti'].try_number} of {context['ti'].task_id} failed. Another follows.")


def page(context: dict[str, Any]) -> None:
    print(f"{context['ti'].task_id} has failed for good: {context['exception']}")
