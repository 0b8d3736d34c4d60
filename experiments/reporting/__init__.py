"""HTML reports that compare runs. `report.py` has the entry point."""
