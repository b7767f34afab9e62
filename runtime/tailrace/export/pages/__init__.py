"""Plans and runs as HTML. A page is complete without its script, and fetches nothing."""

from tailrace.export.pages.plan_page import plan_fragment, write_plan
from tailrace.export.pages.run_page import run_fragment, write_report

__all__ = ["plan_fragment", "run_fragment", "write_plan", "write_report"]
