"""The lifecycle rules, with no I/O, clock, randomness or concurrency.

A run is a list of events, each of which is a fact or a decision.

- A **fact** comes from outside: an attempt ended, a callback returned, the caller cancelled.
- A **decision** follows from the events before it. `decide` gives the next one, until there are
  none and the run must wait for a fact.
- Some decisions are **commands**: they announce work, which the engine starts once they are
  committed. Each command is answered by one fact.

`evolve` folds any event into the state. `decide` reads nothing but that state, so a log that ends
anywhere can be folded and carried on, and a whole log can be checked against the rules.
"""
