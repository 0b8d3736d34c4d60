"""The compiled SMAC game rules."""
