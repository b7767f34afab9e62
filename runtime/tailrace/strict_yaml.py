"""A YAML loader that neither drops a repeated key nor expands aliases without end."""

from typing import Any

import yaml

MOST_VALUES = 1_000_000  # A few lines of nested aliases can stand for billions.


class StrictLoader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                fault = f"the key {key.value!r} is there twice"
                raise yaml.MarkedYAMLError(problem=fault, problem_mark=key.start_mark)
            seen.add(key.value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        pending = [node]
        for _ in range(MOST_VALUES):
            if not pending:
                return super().construct_document(node)
            match pending.pop():
                case yaml.MappingNode(value=pairs):
                    pending += (part for pair in pairs for part in pair)
                case yaml.SequenceNode(value=items):
                    pending += items
            if len(pending) > MOST_VALUES:
                break
        raise yaml.YAMLError(f"with its aliases it has over {MOST_VALUES:,} values")
