"""Streams: ordinary runs, one after another, each of which takes a batch from its cursors.

The stream as a whole is a run too, the query, whose one step starts the batches. So its hooks are
delivered like any other, one process owns it, and `tailrace cancel` stops it.
"""
