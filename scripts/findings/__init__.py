"""Stores sweeps' results beside docs/findings.md, and makes that page's tables from them."""
