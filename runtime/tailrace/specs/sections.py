"""The keys of a spec. Checking, the JSON Schema and the DAG file all derive from these classes.

A key has the name of Airflow's own argument. One that is left out is UNSET, and is not passed on.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct
from msgspec import UnsetType as Unset

from tailrace.core.graph import Trigger
from tailrace.profile import A_YEAR

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
# The description of a pattern finishes the sentence "It must be ...".
_DOTTED = Meta(
    pattern=rf"^{_NAME}(\.{_NAME})+$",
    description="a dotted path, with the module first, such as acme.alerts.notify",
)
_ID = Meta(pattern=r"^[\w.-]{1,200}$", description="made of letters, digits, _, - and .")
SCHEDULE = Meta(
    pattern=r"^(@(once|continuous|hourly|daily|weekly|monthly|quarterly|yearly)|\S+( +\S+){4,5})$",
    description="a cron expression such as '0 6 * * 1-5', or a preset such as '@daily'",
)
_MOMENT = Meta(
    pattern=r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?$",
    description="a date such as 2026-01-31, or a local time such as 2026-01-31 06:00",
)

Dotted = Annotated[str, _DOTTED]
Id = Annotated[str, _ID]
GroupId = Annotated[
    str, Meta(pattern=r"^[\w-]{1,200}$", description="made of letters, digits, _ and -")
]
Identifier = Annotated[str, Meta(pattern=f"^{_NAME}$", description="a Python name")]
Moment = Annotated[str, _MOMENT]
Callbacks = Dotted | list[Dotted] | None
Seconds = Annotated[float, Meta(ge=0, le=A_YEAR, description="a number of seconds")]
Limit = Annotated[float, Meta(gt=0, le=A_YEAR, description="a number of seconds above 0")]
Count = Annotated[int, Meta(ge=1, description="a whole number above 0")]
ExternalState = Literal["success", "failed", "skipped", "upstream_failed"]

CALLBACK_KEYS = ("on_failure_callback", "on_success_callback", "on_retry_callback")
DURATION_KEYS = (
    "dagrun_timeout",
    "retry_delay",
    "max_retry_delay",
    "execution_timeout",
    "execution_delta",
)


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Metadata(Section, frozen=True, kw_only=True):
    """Who is responsible for the DAG."""

    title: str | Unset = UNSET
    description: str | Unset = UNSET
    owner: str | Unset = UNSET
    email: str | Unset = UNSET
    version: str | Unset = UNSET
    jira: str | Unset = UNSET
    developer_name: str | Unset = UNSET


class Dag(Section, frozen=True, kw_only=True):
    """The DAG's id, schedule and limits."""

    dag_id: Id
    description: str | Unset = UNSET
    schedule: Annotated[str, SCHEDULE] | Unset | None = UNSET
    start_date: Moment | Unset = UNSET
    end_date: Moment | Unset = UNSET
    timezone: str | Unset = UNSET
    catchup: bool | Unset = UNSET
    dagrun_timeout: Limit | Unset = UNSET
    max_active_runs: Count | Unset = UNSET
    max_active_tasks: Count | Unset = UNSET
    is_paused_upon_creation: bool | Unset = UNSET
    tags: list[Annotated[str, Meta(max_length=100)]] | Unset = UNSET
    doc_md: str | Unset = UNSET
    params: dict[str, Any] | Unset = UNSET
    on_success_callback: Callbacks | Unset = UNSET
    on_failure_callback: Callbacks | Unset = UNSET
    sla: Limit | Unset = UNSET
    sla_miss_callback: Dotted | Unset = UNSET


class Gcp(Section, frozen=True, kw_only=True):
    """Defaults for BigQuery jobs."""

    project_id: str | Unset = UNSET
    location: str | Unset = UNSET
    gcp_conn_id: str | Unset = UNSET


class TaskSettings(Section, frozen=True, kw_only=True):
    """What any task takes, and `default_args` gives to all."""

    owner: str | Unset = UNSET
    retries: Annotated[int, Meta(ge=0, description="a whole number, 0 or more")] | Unset = UNSET
    retry_delay: Seconds | Unset = UNSET
    retry_exponential_backoff: bool | Unset = UNSET
    max_retry_delay: Limit | Unset = UNSET
    execution_timeout: Limit | Unset | None = UNSET
    trigger_rule: Trigger | Unset = UNSET
    depends_on_past: bool | Unset = UNSET
    pool: str | Unset = UNSET
    queue: str | Unset = UNSET
    priority_weight: int | Unset = UNSET
    email: str | list[str] | Unset = UNSET
    email_on_failure: bool | Unset = UNSET
    email_on_retry: bool | Unset = UNSET
    on_failure_callback: Callbacks | Unset = UNSET
    on_success_callback: Callbacks | Unset = UNSET
    on_retry_callback: Callbacks | Unset = UNSET


class DefaultArgs(TaskSettings, frozen=True, kw_only=True):
    """Settings for every task that has none of its own."""

    sla: Limit | Unset = UNSET  # Where Airflow 2 had it. It counts as that of `dag`.


class AnyTask(TaskSettings, frozen=True, kw_only=True):
    task_id: Id
    operator: str
    do_xcom_push: bool | Unset = UNSET
    doc_md: str | Unset = UNSET
    params: dict[str, Any] | Unset = UNSET


class PythonTask(AnyTask, frozen=True, kw_only=True):
    python_callable: Dotted
    op_args: list[Any] | Unset = UNSET
    op_kwargs: dict[str, Any] | Unset = UNSET
    templates_dict: dict[str, Any] | Unset = UNSET


class BashTask(AnyTask, frozen=True, kw_only=True):
    bash_command: str
    env: dict[str, str] | Unset = UNSET
    append_env: bool | Unset = UNSET
    cwd: str | Unset = UNSET
    skip_on_exit_code: int | list[int] | Unset | None = UNSET


class SensorTask(AnyTask, frozen=True, kw_only=True):
    external_dag_id: str
    external_task_id: str | Unset | None = UNSET
    allowed_states: list[ExternalState] | Unset = UNSET
    failed_states: list[ExternalState] | Unset = UNSET
    execution_delta: Annotated[float, Meta(ge=-A_YEAR, le=A_YEAR)] | Unset = UNSET
    execution_date_fn: Dotted | Unset = UNSET
    timeout: Seconds | Unset = UNSET
    poke_interval: Limit | Unset = UNSET
    mode: Literal["poke", "reschedule"] | Unset = UNSET
    soft_fail: bool | Unset = UNSET


class BigQueryTask(AnyTask, frozen=True, kw_only=True):
    sql: str | Unset = UNSET
    configuration: dict[str, Any] | Unset = UNSET
    project_id: str | Unset = UNSET
    location: str | Unset = UNSET
    gcp_conn_id: str | Unset = UNSET
    deferrable: bool | Unset = UNSET


class GroupHeading(Section, frozen=True, kw_only=True):
    """A task group, which has `tasks` and `dependencies` of its own."""

    group_id: GroupId
    operator: Literal["TaskGroup"] | Unset = UNSET
    tooltip: str | Unset = UNSET


class Registration(Section, frozen=True, kw_only=True):
    """An operator that Tailrace does not know."""

    path: Dotted
    required: list[Identifier] = []
    optional: list[Identifier] | None = None  # None: it takes any key.
    callables: list[Identifier] = []
