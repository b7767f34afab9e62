"""Running again tomorrow: cursors, backfills and reuse.

A cursor is a position in the log. Three rules make each row arrive once:

- A run **holds** its cursors, from the commit that starts or resumes it.
- They **move** in the commit that records its success, and at no other time.
- A hold passes from an unfinished run only if that run has written nothing. Otherwise it is
  finished first, from its own checkpoints.
"""
