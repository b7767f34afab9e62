"""Turns a spec's file into a `Model`, and notes every mistake on the way."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

from msgspec import UNSET, defstruct

from tailrace.diagnostics import Severity
from tailrace.errors import ConfigurationError, suggest
from tailrace.garbage import collected_afterwards
from tailrace.specs import dependencies, sections
from tailrace.specs.document import Mistakes, Node, misspelt, read_document
from tailrace.specs.fields import is_python_name, read_section
from tailrace.specs.model import OPERATORS, Group, Model, Operator, Settings, Task
from tailrace.specs.templates import check_templates
from tailrace.specs.variables import Variables

SECTIONS: dict[str, type[sections.Section]] = {
    "metadata": sections.Metadata,
    "dag": sections.Dag,
    "gcp": sections.Gcp,
    "default_args": sections.DefaultArgs,
}
_BODY = ("tasks", "dependencies")
_TOP_KEYS = (*SECTIONS, "variables", "operators", *_BODY)
LONGEST_TASK_ID = 250  # Airflow's limit.


@collected_afterwards()
def read_model(path: Path, mistakes: Mistakes) -> Model | None:
    """If there are mistakes, the model has only what could be understood."""
    document = read_document(path, mistakes)
    return _Reader(path, mistakes).model(document) if document else None


class _Reader:
    def __init__(self, path: Path, mistakes: Mistakes) -> None:
        self._path, self._mistakes = path, mistakes
        self._operators = dict(OPERATORS)
        self._ids: dict[str, str] = {}  # With the line of each.
        # What could not be read has its own mistake, so a mention of it is not another.
        self._unnamed = 0  # Tasks and groups.
        self._knows_all_operators = True

    def model(self, document: Node) -> Model:
        mistakes = self._mistakes
        written = mistakes.mapping(document, "A spec")
        is_mapping = isinstance(document.value, dict | None)
        variables = Variables(written.get("variables"), mistakes)
        top = {key: variables.fill(node) for key, node in written.items() if key != "variables"}
        for key, node in top.items():
            if key not in _TOP_KEYS and not key.startswith("x-"):  # Those are for anchors.
                mistakes.add(node.source, f"A spec has no key {key!r}.", suggest(key, _TOP_KEYS))
        for key in (key for key in _TOP_KEYS if key not in written):
            is_faulty = misspelt(key, written, _TOP_KEYS) or not is_mapping
            top[key] = Node(None, document.source, is_faulty=is_faulty)
        read = {key: self._section(kind, top[key], f"`{key}`") for key, kind in SECTIONS.items()}
        if "sla" in (defaults := read["default_args"]):
            sla = Settings({"sla": defaults.pop("sla")}, {"sla": defaults.sources["sla"]})
            read["dag"] = read["dag"].over(sla)
        self._register(top["operators"])
        root = self._group("", Settings({}, {}), top, document.source)
        model = Model(
            path=self._path, root=root, needs=dependencies.resolve(root, mistakes), **read
        )
        self._check_dates(model.dag)
        self._check_deadline(model.dag)
        for reference in model.references():
            self._check_path(reference.path, reference.source)
        return model

    def _section(self, kind: type[sections.Section], node: Node, what: str) -> Settings:
        entries = self._mistakes.mapping(node, what)
        if node.is_faulty or not isinstance(node.value, dict | None):
            return Settings({}, {})
        return read_section(kind, entries, what, node.source, self._mistakes)

    def _registrations(self, node: Node) -> dict[str, Node]:
        found: Node | None = node
        if isinstance(node.value, str):  # A file that several specs share.
            try:
                found = read_document(self._path.parent / node.value, self._mistakes)
            except (ConfigurationError, ValueError) as error:
                self._mistakes.add(node.source, str(error), "Give a path from the spec's folder.")
                found = None
        if found is None or found.is_faulty or not isinstance(found.value, dict | None):
            self._knows_all_operators = False
        return self._mistakes.mapping(found, "`operators`")

    def _register(self, node: Node) -> None:
        for name, entry in self._registrations(node).items():
            if isinstance(entry.value, str):
                entry = Node({"path": entry}, entry.source)
            if name in OPERATORS or name == "TaskGroup":
                remedy = "Register yours under another name."
                self._mistakes.add(entry.source, f"The operator {name!r} is built in.", remedy)
                continue
            settings = self._section(sections.Registration, entry, f"Operator {name!r}")
            self._check_path(settings.get("path", ""), entry.source)
            self._operators[name] = _registered(sections.Registration(**{"path": "", **settings}))

    def _group(self, group_id: str, own: Settings, body: Mapping[str, Node], source: str) -> Group:
        mistakes, prefix = self._mistakes, group_id and f"{group_id}."
        tasks, unnamed = body.get("tasks", Node(None, source)), self._unnamed
        entries = mistakes.sequence(tasks, "`tasks`")
        if tasks.is_faulty or not isinstance(tasks.value, list | None):
            self._unnamed += 1
        elif not entries:
            what = f"Group {group_id!r}" if group_id else "The spec"
            mistakes.add(source, f"{what} has no tasks.", "List at least one under `tasks`.")
        members = [member for node in entries if (member := self._member(node, prefix))]
        knows_all = self._unnamed == unnamed
        group = Group(group_id, own, members, [])
        known = {member.id.removeprefix(prefix): member.id for member in group.walk()}
        for node in mistakes.sequence(body.get("dependencies"), "`dependencies`"):
            if chain := dependencies.parse_chain(node, known, mistakes, knows_all=knows_all):
                group.chains.append(chain)
        return group

    def _member(self, node: Node, prefix: str) -> Task | Group | None:
        entries = self._mistakes.mapping(node, "A task")
        if not entries and (node.value or node.is_faulty):
            self._unnamed += 1
            return None
        operator = entries["operator"].text if "operator" in entries else None
        if operator != "TaskGroup" and "group_id" not in entries:
            return self._task(entries, operator, prefix, node.source)
        heading = {key: each for key, each in entries.items() if key not in _BODY}
        if "group_id" not in heading and "task_id" in heading:
            heading["group_id"] = heading.pop("task_id")
        own = self._section(sections.GroupHeading, Node(heading, node.source), "A task group")
        group_id = self._claim(prefix, heading.get("group_id"))
        return self._group(group_id, own, entries, node.source) if group_id else None

    def _task(
        self, entries: Mapping[str, Node], name: str | None, prefix: str, source: str
    ) -> Task | None:
        what = f"Task {entries['task_id'].text!r}" if "task_id" in entries else "A task"
        operator = self._operators.get(name or "") or Operator("", takes_any_key=True)
        is_checkable = self._knows_all_operators and name is not None
        if is_checkable and name not in self._operators and not entries["operator"].is_faulty:
            remedy = f"{suggest(name or '', self._operators)} Register others under `operators`."
            message = f"There is no operator {name!r}."
            self._mistakes.add(entries["operator"].source, message, remedy)
        settings = read_section(
            operator.section,
            entries,
            what,
            source,
            self._mistakes,
            takes_any_key=operator.takes_any_key,
        )
        self._check_task(operator, settings, what, source)
        if name in OPERATORS:
            understood = {key: entries[key] for key in settings}
            check_templates(understood, self._path, self._mistakes)
        task_id = self._claim(prefix, entries.get("task_id"))
        return Task(task_id, source, operator, settings) if task_id else None

    def _claim(self, prefix: str, name: Node | None) -> str | None:
        """The full id of a task or a group, unless it has none or another has taken it."""
        if name is None or name.is_faulty or not name.text:
            self._unnamed += 1
            return None
        full = prefix + name.text
        if full in self._ids:
            message = f"The id {full!r} is used twice, first at {self._ids[full]}."
            self._mistakes.add(name.source, message, "Rename one of them.")
            return None
        if prefix and len(full) > LONGEST_TASK_ID:
            message = f"With its groups, this id is over {LONGEST_TASK_ID} characters long."
            self._mistakes.add(name.source, message, "Shorten it.")
        self._ids[full] = name.source
        return full

    def _check_task(self, operator: Operator, settings: Settings, what: str, source: str) -> None:
        written = settings.sources.keys()
        if operator.section is sections.BigQueryTask:
            if len(written & {"sql", "configuration"}) != 1:
                message = f"{what} needs either 'sql' or 'configuration'."
                self._mistakes.add(source, message, "Give exactly one of them.")
        elif operator.section is sections.SensorTask:
            if written >= {"execution_delta", "execution_date_fn"}:
                message = f"{what} has both 'execution_delta' and 'execution_date_fn'."
                self._mistakes.add(source, message, "Remove one of them.")
            allowed = settings.get("allowed_states") or ["success"]
            failed = settings.get("failed_states", ())
            if both := sorted({*allowed} & {*failed}):
                message = f"{what} counts the state {both[0]!r} both as allowed and as failed."
                self._mistakes.add(source, message, "Remove it from one list.")
            if not settings.get("external_task_id") and {*allowed, *failed} - {"success", "failed"}:
                message = f"{what} waits for a whole DAG, which ends only in success or failed."
                self._mistakes.add(source, message, "Give an 'external_task_id', or other states.")

    def _check_path(self, path: str, source: str) -> None:
        for name in path.split(".") if path else ():
            if not is_python_name(name):
                message = f"{path} cannot be imported, since {name!r} is a keyword of Python."
                self._mistakes.add(source, message, "Rename that module or function.")

    def _check_dates(self, dag: Settings) -> None:
        zone = dag.get("timezone", "UTC")
        if zone != "UTC" and zone not in (zones := available_timezones()):
            message = f"There is no time zone {zone!r}."
            self._mistakes.add(dag.sources["timezone"], message, suggest(zone, zones))
        dates = {}
        for key in dag.keys() & {"start_date", "end_date"}:
            try:
                dates[key] = datetime.fromisoformat(dag[key])
            except ValueError as error:
                message = f"{key!r} is not a date: {error}."
                self._mistakes.add(dag.sources[key], message, "Write it as YEAR-MONTH-DAY.")
        if len(dates) == 2 and dates["end_date"] < dates["start_date"]:
            message = "'end_date' is before 'start_date', so the DAG would never run."
            self._mistakes.add(dag.sources["end_date"], message, "Correct one of them.")
        if "start_date" not in dag.sources and (dag.get("catchup") or zone != "UTC"):
            key = "catchup" if dag.get("catchup") else "timezone"
            message = f"Airflow cannot keep to {key!r} without a 'start_date'."
            severity: Severity = "error" if dag.get("schedule") else "warning"
            self._mistakes.add(dag.sources[key], message, "Add one to `dag`.", severity)

    def _check_deadline(self, dag: Settings) -> None:
        written = dag.sources
        if "sla_miss_callback" in written and written.keys().isdisjoint({"sla", "dagrun_timeout"}):
            message = "Nothing says when 'sla_miss_callback' is due."
            remedy = "Add 'sla' to `dag`: the seconds that a run may take."
            self._mistakes.add(written["sla_miss_callback"], message, remedy)
        if "sla" in written and "sla_miss_callback" not in written:
            message = "Nothing happens when 'sla' is missed."
            remedy = "Add a 'sla_miss_callback' to `dag`."
            self._mistakes.add(written["sla"], message, remedy, "warning")


def _registered(registration: sections.Registration) -> Operator:
    fields: list[Any] = []
    named = (*registration.required, *(registration.optional or ()), *registration.callables)
    for key in dict.fromkeys(named):
        kind = sections.Dotted if key in registration.callables else Any
        if is_python_name(key) and not key.startswith("__") and not hasattr(sections.AnyTask, key):
            fields.append((key, kind) if key in registration.required else (key, kind, UNSET))
    section: Any = defstruct("Registered", fields, bases=(sections.AnyTask,), kw_only=True)
    return Operator(
        registration.path,
        section,
        tuple(key for key, kind, *_ in fields if kind is sections.Dotted),
        takes_any_key=registration.optional is None,
        is_registered=True,
    )
