"""How often verdicts are right, measured on tables of trained configs."""
