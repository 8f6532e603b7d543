"""The statistics behind an interval, as functions of plain numbers."""
