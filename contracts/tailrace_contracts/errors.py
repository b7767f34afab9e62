"""The two ways in which a contract can be at fault."""


class DefinitionError(TypeError):
    """A class, step or flow is declared in a way that cannot work."""


class ContractError(ValueError):
    """Data does not fit its contract as a whole, so no single row can be blamed."""
