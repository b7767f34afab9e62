"""Fills in ${VAR__NAME__VAR}. That is done after parsing, so a value can add no structure."""

import re
from collections.abc import Iterator

from tailrace.errors import suggest
from tailrace.specs.document import Mistakes, Node

LONGEST_TEXT = 2**20

_VARIABLE = re.compile(r"\$\{VAR__(\w+?)__VAR\}")


class Variables:
    def __init__(self, section: Node | None, mistakes: Mistakes) -> None:
        self._mistakes = mistakes
        self._values: dict[str, Node] = {}
        for key, node in mistakes.mapping(section, "`variables`").items():
            if isinstance(node.value, dict | list):
                remedy = "To share a list or a mapping, use a YAML anchor."
                mistakes.add(node.source, f"The variable {key!r} must be one value.", remedy)
                node = Node("", node.source, "", is_faulty=True)
            self._values[key.removeprefix("VAR__").removesuffix("__VAR")] = self.fill(node)

    def fill(self, node: Node) -> Node:
        if isinstance(node.value, dict):
            return Node({key: self.fill(each) for key, each in node.value.items()}, node.source)
        if isinstance(node.value, list):
            return Node([self.fill(each) for each in node.value], node.source)
        if not isinstance(node.value, str) or "${" not in node.value:
            return node
        alone = _VARIABLE.fullmatch(node.value)
        if alone and (known := self._values.get(alone[1])):  # It keeps its type.
            return Node(known.value, node.source, known.text, known.is_faulty)
        pieces = list(self._pieces(node.value, node.source))
        if sum(map(len, pieces)) > LONGEST_TEXT:
            self._mistakes.add(node.source, "This text is over 1 MB long.", "Put it in a file.")
            return node
        used = map(self._values.get, _VARIABLE.findall(node.value))
        is_faulty = any(each is None or each.is_faulty for each in used)
        return Node("".join(pieces), node.source, "".join(pieces), is_faulty)

    def _pieces(self, text: str, source: str) -> Iterator[str]:
        for index, piece in enumerate(_VARIABLE.split(text)):
            if index % 2 == 0:
                yield piece
            elif piece in self._values:
                yield self._values[piece].text or ""
            else:
                message = f"There is no variable {piece!r}."
                self._mistakes.add(source, message, suggest(piece, self._values))
                yield piece
